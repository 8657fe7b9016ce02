#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "host/allocator.h"

namespace hotgraph::metal {

/// What the batches of one stream have found, once they have ended.
struct Findings {
  std::optional<Fault> fault;
  double gpu_seconds = 0;
};

/// A command buffer with the shared memory that its work needs.
class Batch {
 public:
  Batch(const Gpu& gpu, Allocator& allocator, std::shared_ptr<Findings> findings);

  CommandBuffer& commands() const { return *commands_; }
  bool reports_to(const std::shared_ptr<Findings>& findings) const { return findings_ == findings; }

  Place fault_record() const { return {borrowed_.front().get(), 0}; }
  /// For the slot of an input that is absent, which Metal does not let a dispatch leave empty.
  Place placeholder() const { return {borrowed_.front().get(), kAlignment}; }

  /// Shared memory through which the host's own passes, where the GPU cannot use that as it lies.
  Place relay(size_t bytes);
  size_t relayed_bytes() const { return relayed_bytes_; }
  /// Has finish() copy from a relay.
  void deliver(void* destination, Place source, size_t bytes) { deliveries_.push_back({destination, source, bytes}); }

  /// For a batch that has completed.
  void finish();

  double estimated_seconds = 0;

 private:
  struct Delivery {
    void* destination;
    Place source;
    size_t bytes;
  };

  Allocator& allocator_;
  std::shared_ptr<Findings> findings_;
  /// The first is a page, which starts with the fault record and the placeholder. Small relays follow.
  std::vector<std::shared_ptr<const Storage>> borrowed_;
  size_t page_used_ = 2 * kAlignment;
  size_t relayed_bytes_ = 0;
  std::vector<Delivery> deliveries_;
  std::unique_ptr<CommandBuffer> commands_;
};

}  // namespace hotgraph::metal
