#pragma once

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace hotgraph::detail {

/// Numbered tasks that start in order, on threads that end with this object, so that none outlives the owner's call.
/// A child that is forked meanwhile must not go on with that call. It suits the milliseconds of a load; kernels have
/// the CPU's pool.
class Tasks {
 public:
  /// `helpers` is how many threads work beside the owner's, if the system grants them.
  Tasks(size_t count, int helpers, std::function<void(size_t task)> work);
  Tasks(const Tasks&) = delete;
  Tasks& operator=(const Tasks&) = delete;
  /// Waits for the tasks that have started, and drops the rest.
  ~Tasks();

  /// Lets the tasks before `end` start. At first none may.
  void allow(size_t end);
  /// Works or waits until this task, which must be allowed, is done. Throws what it threw.
  void collect(size_t task);

 private:
  void help();
  void do_next(std::unique_lock<std::mutex>& lock);

  std::function<void(size_t)> work_;
  std::mutex mutex_;
  std::condition_variable startable_, finished_;
  std::vector<std::optional<std::exception_ptr>> outcomes_;
  size_t next_ = 0, allowed_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace hotgraph::detail
