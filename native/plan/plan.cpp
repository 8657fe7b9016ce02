#include "plan/plan.h"

#include <algorithm>
#include <cstring>

#include "device/parts.h"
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

void ConstantUse::write(std::byte* destination) const { write_part(constant->host(), 0, bytes(), destination); }

size_t ConstantUse::grain() const {
  if (packing != nullptr && packing->grain > 0) return packing->grain;
  const TensorType& type = constant->type();
  const bool has_rows = packing == nullptr && type.rank() > 0 && type.count() > 0;
  return has_rows ? bytes() / static_cast<size_t>(type.shape[0]) : std::max<size_t>(bytes(), 1);
}

void ConstantUse::write_part(const HostTensor& source, size_t first, size_t end, std::byte* destination) const {
  if (packing != nullptr) {
    return packing->write_part ? packing->write_part(source, first, end, destination)
                               : packing->write(source, destination);
  }
  if (first == end) return;
  const auto row = [this](size_t at) { return static_cast<int64_t>(at / grain()); };
  const HostTensor part = end - first == bytes() ? source : rows_of(source, row(first), row(end));
  if (part.dtype != dtype && is_row_major(part.shape, part.strides)) {
    convert_floats(destination, dtype, part.data, part.dtype, part.count());
  } else {
    std::memcpy(destination, part.converted(dtype).data, end - first);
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
