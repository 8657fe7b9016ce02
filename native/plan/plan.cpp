#include "plan/plan.h"

#include <cstring>

#include "ir/constant.h"

namespace hotgraph {
namespace {

Address resolve(const Location& location, const Slots& slots) {
  Address address;
  switch (location.slot) {
    case Location::Slot::None: break;
    case Location::Slot::Arena: address = slots.arena; break;
    case Location::Slot::Input: address = slots.inputs[location.index]; break;
    case Location::Slot::Output: address = slots.outputs[location.index]; break;
    case Location::Slot::Constant: address = slots.constants[location.index]; break;
  }
  address.offset += location.offset;
  return address;
}

}  // namespace

size_t ConstantUse::bytes() const {
  return packing != nullptr ? packing->bytes : TensorType{dtype, constant->type().shape}.bytes();
}

void ConstantUse::write(std::byte* destination) const {
  if (packing != nullptr) {
    packing->write(constant->host(), destination);
  } else if (bytes() > 0) {
    std::memcpy(destination, constant->host().converted(dtype).data, bytes());
  }
}

void Schedule::fill(const Plan& plan, const Slots& slots) {
  addresses_.clear();
  launches_.clear();
  for (const Step& step : plan.steps) {
    for (const Location& input : step.inputs) addresses_.push_back(resolve(input, slots));
  }
  std::span<const Address> rest = addresses_;
  for (const Step& step : plan.steps) {
    const Arguments arguments{rest.first(step.inputs.size()), resolve(step.result, slots), resolve(step.scratch, slots),
                              step.site};
    launches_.push_back({step.kernel.get(), arguments});
    rest = rest.subspan(step.inputs.size());
  }
}

void Schedule::launch(Stream& stream) const {
  for (const Launch& launch : launches_) launch.kernel->launch(stream, launch.arguments);
}

}  // namespace hotgraph
