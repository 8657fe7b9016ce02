#pragma once

#include <utility>

#include "cpu/kernels.h"

namespace hotgraph::cpu {

/// An input that a kernel reads in a form of its own. That is made once for a constant, and otherwise in scratch memory
/// at each launch.
class PackedInput {
 public:
  PackedInput() = default;
  PackedInput(Kernel& kernel, ScratchLayout& scratch, const Problem& problem, Packing packing)
      : operand_(problem.inputs[packing.input]), packing_(std::move(packing)) {
    if (!operand_.present) return;
    if (operand_.constant) {
      kernel.packings.push_back(packing_);
    } else {
      offset_ = scratch.add(static_cast<int64_t>(ceil_div(packing_.bytes, sizeof(float))));
    }
  }

  /// Null if the input is absent. Call it once in a launch.
  template <class T>
  const T* prepare(const Arguments& arguments) const {
    if (!operand_.present || operand_.constant) return input<T>(arguments, packing_.input);
    auto* packed = reinterpret_cast<std::byte*>(arguments.scratch.as<float>() + offset_);
    packing_.write({operand_, operand_.strides, arguments.inputs[packing_.input].as<std::byte>(), nullptr}, packed);
    return reinterpret_cast<const T*>(packed);
  }

 private:
  Operand operand_;
  Packing packing_;
  int64_t offset_ = 0;
};

}  // namespace hotgraph::cpu
