#include "cpu/thread_pool.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace hotgraph::cpu {
namespace {

/// A thread spins for once or twice this after the last job. That is longer than the gaps between the steps of a plan,
/// and short enough that an idle session costs nothing.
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

/// The threads. The caller never waits for one to wake, only for those that took up the job to leave it. Each has a
/// cache line of its own through which it is offered a job, so a small job disturbs only those that it needs.
class ThreadPool::Crew {
 public:
  explicit Crew(int workers) : posts_(static_cast<size_t>(workers)) {
    threads_.reserve(posts_.size());
    try {
      for (int worker = 1; worker < workers; ++worker) threads_.emplace_back([this, worker] { serve(worker); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others take over a missing one's tasks.
    }
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    for (Post& post : posts_) post.state = State::Dismissed;
    wake_sleepers();
    for (std::thread& thread : threads_) thread.join();
  }

  bool inherited() const { return getpid() != process_; }
  /// Whether the last job was helped and this one needs no lock. Asking inherited() can then wait, which spares most
  /// jobs a system call: after a fork, the caller does one job alone.
  bool is_lively() const { return was_helped_ && sleepers_ == 0; }

  void run(const Job& job) {
    job_ = job;
    const std::span posts = std::span(posts_).first(static_cast<size_t>(job.workers));
    for (int worker = 0; worker < job.workers; ++worker) {
      posts[worker].next.store(job.tasks * worker / job.workers, std::memory_order_relaxed);
      posts[worker].end = job.tasks * (worker + 1) / job.workers;
    }
    for (Post& post : posts.subspan(1)) post.state.store(State::Offered, std::memory_order_release);
    ++jobs_;
    if (sleepers_ != 0) wake_sleepers();
    work(0);
    was_helped_ = false;
    for (Post& post : posts.subspan(1)) {
      if (post.state.load(std::memory_order_relaxed) == State::Offered && post.answer(State::Idle)) continue;
      was_helped_ = true;
      while (!spin_briefly([&] { return post.state.load(std::memory_order_acquire) == State::Idle; })) {
      }
    }
  }

 private:
  enum class State : uint8_t { Idle, Offered, Working, Dismissed };

  struct alignas(kCacheLine) Post {
    std::atomic<State> state{State::Idle};
    std::atomic<int64_t> next{0};
    int64_t end = 0;

    /// The thread takes an offer up, or the caller takes it back, whichever comes first.
    bool answer(State answered) {
      State offered = State::Offered;
      return state.compare_exchange_strong(offered, answered, std::memory_order_acquire);
    }
  };

  void wake_sleepers() {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  /// A thread sleeps once the whole crew has had no job for a while.
  void await_offer(const Post& post) {
    const auto offered = [&] { return post.state.load(std::memory_order_relaxed) != State::Idle; };
    uint64_t seen = 0;
    std::chrono::steady_clock::time_point deadline{};
    while (!spin_briefly(offered)) {
      const auto now = std::chrono::steady_clock::now();
      if (now < deadline) continue;
      if (const uint64_t before = std::exchange(seen, jobs_); before == seen) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, [&] { return jobs_ != seen || offered(); });
        --sleepers_;
      }
      deadline = now + kSpinTime;
    }
  }

  void serve(int worker) {
    Post& post = posts_[static_cast<size_t>(worker)];
    for (await_offer(post); post.state != State::Dismissed; await_offer(post)) {
      if (!post.answer(State::Working)) continue;
      work(worker);
      post.state.store(State::Idle, std::memory_order_release);
    }
  }

  void work(int worker) {
    const Job job = job_;
    for (int i = 0; i < job.workers; ++i) {
      Post& post = posts_[static_cast<size_t>((worker + i) % job.workers)];
      while (post.next.load(std::memory_order_relaxed) < post.end) {
        const int64_t task = post.next.fetch_add(1, std::memory_order_relaxed);
        if (task < post.end) job.call(job.closure, task, worker);
      }
    }
  }

  std::vector<Post> posts_;
  std::vector<std::thread> threads_;
  const pid_t process_ = getpid();
  alignas(kCacheLine) Job job_{};
  alignas(kCacheLine) std::atomic<uint64_t> jobs_{0};
  std::atomic<int> sleepers_{0};
  bool was_helped_ = false;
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
  if (crew_ && !crew_->is_lively()) forget_inherited_crew();
  if (!crew_) crew_ = std::make_unique<Crew>(threads_);
  crew_->run(job);
}

}  // namespace hotgraph::cpu
