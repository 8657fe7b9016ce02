#include "runtime/tasks.h"

#include <algorithm>
#include <utility>

namespace hotgraph::detail {

Tasks::Tasks(size_t count, int helpers, std::function<void(size_t)> work) : work_(std::move(work)), outcomes_(count) {
  try {
    for (int i = 0; i < helpers; ++i) helpers_.emplace_back(&Tasks::help, this);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others take over a missing one's tasks.
  }
}

Tasks::~Tasks() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  startable_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void Tasks::allow(size_t end) {
  std::unique_lock lock(mutex_);
  const size_t added = end - std::exchange(allowed_, end);
  lock.unlock();
  for (size_t i = 0; i < std::min(added, helpers_.size()); ++i) startable_.notify_one();
}

void Tasks::collect(size_t task) {
  std::unique_lock lock(mutex_);
  const std::optional<std::exception_ptr>& outcome = outcomes_[task];
  while (!outcome) {
    if (next_ < allowed_) {
      do_next(lock);
    } else {
      finished_.wait(lock);
    }
  }
  if (*outcome) std::rethrow_exception(*outcome);
}

void Tasks::help() {
  std::unique_lock lock(mutex_);
  while (true) {
    startable_.wait(lock, [this] { return stopping_ || next_ < allowed_; });
    if (stopping_) return;
    do_next(lock);
    finished_.notify_one();
  }
}

void Tasks::do_next(std::unique_lock<std::mutex>& lock) {
  const size_t task = next_++;
  std::exception_ptr failure;
  lock.unlock();
  try {
    work_(task);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  outcomes_[task] = std::move(failure);
}

}  // namespace hotgraph::detail
