#pragma once

#include <map>
#include <mutex>

#include "plan/plan.h"
#include "runtime/runtime.h"

namespace hotgraph::detail {

/// Told how many bytes are done, and their total. It may be empty.
using Progress = std::function<void(size_t done, size_t total)>;

/// A plan's constants on the device.
struct ResidentConstants {
  std::vector<Address> addresses;
  std::vector<std::shared_ptr<Block>> blocks;
};

/// Puts one model's weights on the device, once for each form in which its plans read them.
class WeightStore {
 public:
  explicit WeightStore(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {}

  /// The uploads are queued on the runtime's stream. All the literals share one new block.
  ResidentConstants make_resident(std::span<const ConstantUse> constants, const Progress& progress);

 private:
  std::shared_ptr<Block> weight(const ConstantUse& use);
  std::shared_ptr<Block> filled(size_t bytes, Use use, const std::function<void(std::byte*)>& write);

  std::shared_ptr<Runtime> runtime_;
  std::mutex mutex_;
  std::map<std::tuple<ConstantPtr, DType, std::string>, std::shared_ptr<Block>> blocks_;
};

}  // namespace hotgraph::detail
