#include "cpu/thread_pool.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace hotgraph::cpu {
namespace {

/// Longer than the gaps between the steps of a plan, and short enough that an idle session costs nothing.
constexpr std::chrono::microseconds kSpinTime{300};
constexpr size_t kCacheLine = 128;

/// Polls for a few microseconds. Then it offers the core to others, in case the awaited thread needs it.
template <class Ready>
bool spin_briefly(const Ready& ready) {
  for (int i = 0; i < 256; ++i) {
    if (ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

/// The threads. The caller never waits for one to wake, only for those that joined the job to leave it.
class ThreadPool::Crew {
 public:
  explicit Crew(int workers) : queues_(static_cast<size_t>(workers)) {
    threads_.reserve(queues_.size());
    try {
      for (int worker = 1; worker < workers; ++worker) threads_.emplace_back([this, worker] { serve(worker); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others take over a missing one's tasks.
    }
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    announce(kStop);
    for (std::thread& thread : threads_) thread.join();
  }

  bool inherited() const { return getpid() != process_; }

  void run(const Job& job) {
    job_ = job;
    for (int worker = 0; worker < job.workers; ++worker) {
      Queue& queue = queues_[static_cast<size_t>(worker)];
      queue.next.store(job.tasks * worker / job.workers, std::memory_order_relaxed);
      queue.end = job.tasks * (worker + 1) / job.workers;
    }
    announce(++jobs_);
    work(0);
    open_job_ = kNone;
    while (!spin_briefly([this] { return inside_ == 0; })) {
    }
  }

 private:
  static constexpr uint64_t kNone = 0;
  static constexpr uint64_t kStop = ~uint64_t{0};

  struct alignas(kCacheLine) Queue {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  void announce(uint64_t job) {
    open_job_ = job;
    latest_job_ = job;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  uint64_t await_job_after(uint64_t seen) {
    const auto announced = [&] { return latest_job_ != seen; };
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (!spin_briefly(announced)) {
      if (std::chrono::steady_clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, announced);
      --sleepers_;
    }
    return latest_job_;
  }

  void serve(int worker) {
    for (uint64_t job = await_job_after(kNone); job != kStop; job = await_job_after(job)) {
      // Either the caller sees this thread inside, or this thread sees that the job has closed.
      ++inside_;
      if (open_job_ == job && worker < job_.workers) work(worker);
      --inside_;
    }
  }

  void work(int worker) {
    for (int i = 0; i < job_.workers; ++i) {
      Queue& queue = queues_[static_cast<size_t>((worker + i) % job_.workers)];
      while (queue.next.load(std::memory_order_relaxed) < queue.end) {
        const int64_t task = queue.next.fetch_add(1, std::memory_order_relaxed);
        if (task < queue.end) job_.call(job_.closure, task, worker);
      }
    }
  }

  alignas(kCacheLine) std::atomic<uint64_t> latest_job_{kNone};
  std::atomic<uint64_t> open_job_{kNone};
  Job job_{};
  uint64_t jobs_ = 0;
  std::vector<Queue> queues_;
  std::vector<std::thread> threads_;
  const pid_t process_ = getpid();
  alignas(kCacheLine) std::atomic<int> inside_{0};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

ThreadPool::~ThreadPool() { forget_inherited_crew(); }

/// After a fork the threads are gone, and their locks are in any state: the crew can be neither used nor destroyed.
void ThreadPool::forget_inherited_crew() {
  if (crew_ && crew_->inherited()) {
    [[maybe_unused]] const Crew* abandoned = crew_.release();
  }
}

void ThreadPool::share(const Job& job) {
  if (job.workers <= 1 || busy_.exchange(true, std::memory_order_acquire)) {
    for (int64_t task = 0; task < job.tasks; ++task) job.call(job.closure, task, 0);
    return;
  }
  const auto release = [](std::atomic<bool>* busy) { busy->store(false, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(release)> claim(&busy_, release);
  forget_inherited_crew();
  if (!crew_) crew_ = std::make_unique<Crew>(threads_);
  crew_->run(job);
}

}  // namespace hotgraph::cpu
