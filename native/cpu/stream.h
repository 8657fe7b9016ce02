#pragma once

#include <cstring>
#include <mutex>
#include <utility>

#include "device/backend.h"

namespace hotgraph::cpu {

/// Does its work at once, so all that it holds is the first fault since the last wait.
class HostStream final : public Stream {
 public:
  void upload(Address destination, const void* source, size_t bytes) override { move(destination.as(), source, bytes); }
  void download(void* destination, Address source, size_t bytes) override { move(destination, source.as(), bytes); }
  void copy(Address destination, Address source, size_t bytes) override { move(destination.as(), source.as(), bytes); }

  std::optional<Fault> wait() override {
    const std::lock_guard lock(mutex_);
    return std::exchange(fault_, std::nullopt);
  }
  std::unique_ptr<Event> record() override { return std::make_unique<Reached>(); }
  void await(const Event&) override {}

  uintptr_t handle() const override { return 0; }
  void follow(uintptr_t) override {}
  void precede(uintptr_t) override {}

  void report(const Fault& fault) {
    const std::lock_guard lock(mutex_);
    if (!fault_) fault_ = fault;
  }

 private:
  struct Reached final : Event {
    bool reached() const override { return true; }
    void wait() const override {}
  };

  static void move(void* destination, const void* source, size_t bytes) {
    if (bytes != 0) std::memmove(destination, source, bytes);
  }

  std::mutex mutex_;
  std::optional<Fault> fault_;
};

}  // namespace hotgraph::cpu
