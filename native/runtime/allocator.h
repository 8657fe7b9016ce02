#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "device/backend.h"
#include "hotgraph/runtime.h"

namespace hotgraph::detail {

enum class Use : uint8_t { Weight, Arena, Tensor };

/// Counts a device's memory against its limit, and keeps the blocks of freed tensors for reuse.
///
/// All work on tensors is queued on one stream, so a freed block can be handed out again at once. Before a block goes
/// back to the driver, `drain` waits for that stream.
class Allocator {
 public:
  Allocator(Backend& backend, size_t limit, std::function<void()> drain)
      : backend_(backend), limit_(limit), drain_(std::move(drain)) {}

  std::unique_ptr<Buffer> take(size_t bytes, Use use);
  void give_back(std::unique_ptr<Buffer> buffer, Use use);
  void trim();
  /// From now on, nothing is kept.
  void stop_caching();
  void report(RuntimeStats& stats);

 private:
  std::unique_ptr<Buffer> obtain(size_t bytes, Use use);
  size_t& used(Use use) { return used_.at(static_cast<size_t>(use)); }

  Backend& backend_;
  size_t limit_;
  std::function<void()> drain_;

  std::mutex mutex_;
  std::array<size_t, 3> used_{};
  std::multimap<size_t, std::unique_ptr<Buffer>> cache_;
  size_t cached_bytes_ = 0;
  bool caching_ = true;
  uint64_t allocations_ = 0;
};

}  // namespace hotgraph::detail
