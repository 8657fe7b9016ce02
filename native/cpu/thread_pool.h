#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

#include "base/shape.h"

namespace hotgraph::cpu {

/// Shares numbered tasks between the caller and threads that start on first use.
///
/// Each worker starts on its own run of neighbouring tasks, so that it meets the same rows in one step after another,
/// and then takes over what the others have left. A caller that finds the pool busy does all its tasks itself.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// How many workers are worth waking for work that takes one of them about this many cycles.
  int workers_for(int64_t cycles) const {
    return static_cast<int>(std::clamp<int64_t>(cycles / kCyclesPerWorker, 1, threads_));
  }

  /// Calls work(task, worker) once for each task, with worker < workers. `work` must not throw.
  template <class Work>
  void run(int64_t tasks, int workers, const Work& work) {
    share({tasks, static_cast<int>(std::min<int64_t>(workers, tasks)), &work,
           [](const void* closure, int64_t task, int worker) { (*static_cast<const Work*>(closure))(task, worker); }});
  }

  /// Calls work(first, last, worker) on ranges that cover [0, count).
  template <class Work>
  void run_ranges(int64_t count, int workers, const Work& work) {
    const int64_t size = ceil_div(count, workers == 1 ? 1 : workers * kTasksPerWorker);
    run(ceil_div(count, size), workers,
        [&](int64_t task, int worker) { work(task * size, std::min(count, (task + 1) * size), worker); });
  }

  /// Enough that the wait for the last task is a small part of the whole.
  static constexpr int64_t kTasksPerWorker = 8;

 private:
  /// Handing out work and collecting it takes a few thousand cycles.
  static constexpr int64_t kCyclesPerWorker = 16384;

  struct Job {
    int64_t tasks;
    int workers;
    const void* closure;
    void (*call)(const void* closure, int64_t task, int worker);
  };
  class Crew;

  void share(const Job& job);
  void forget_inherited_crew();

  int threads_;
  std::atomic<bool> busy_{false};
  std::unique_ptr<Crew> crew_;
};

}  // namespace hotgraph::cpu
