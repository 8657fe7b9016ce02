#pragma once

#include <map>
#include <mutex>

#include "hotgraph/error.h"
#include "plan/plan.h"
#include "runtime/runtime.h"

namespace hotgraph::detail {

class WeightStreamer;
struct Itinerary;

/// Told how many bytes are done, and their total. It may be empty.
using Progress = std::function<void(size_t done, size_t total)>;

/// Two uses of one form share their bytes.
using WeightForm = std::tuple<ConstantPtr, DType, std::string>;
inline WeightForm form_of(const ConstantUse& use) {
  return {use.constant, use.dtype, use.packing != nullptr ? use.packing->name : ""};
}

/// A plan's constants on the device.
struct ResidentConstants {
  std::vector<Address> addresses;
  std::vector<std::shared_ptr<Block>> blocks;
  /// Set if the plan's weights are streamed. Those then have no addresses here, and only the streamer can launch it.
  std::shared_ptr<Itinerary> streamed{};
};

/// Throws `error` again, with the advice that suits a plan whose weights are resident.
[[noreturn]] void suggest_streaming(const OutOfMemoryError& error, const Plan& plan);

/// Puts one model's weights on the device, once for each form in which its plans read them.
class WeightStore {
 public:
  explicit WeightStore(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {}

  /// The uploads are queued on the runtime's stream. All the literals share one new block. If there is a streamer,
  /// it takes the weights that can be streamed.
  ResidentConstants make_resident(const Plan& plan, const Progress& progress, WeightStreamer* streamer = nullptr);
  /// Lets go of every form of these weights. A plan keeps those that it reads.
  void forget(std::span<const ConstantPtr> weights);

 private:
  std::shared_ptr<Runtime> runtime_;
  std::mutex mutex_;
  std::map<WeightForm, std::shared_ptr<Block>> blocks_;
};

}  // namespace hotgraph::detail
