#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/builder.h"

namespace hotgraph {

/// What the passes need to know of a device and a session.
struct Target {
  /// The type in which heavy ops take float operands of a declared type.
  std::function<DType(DType)> compute_type;
  /// Whether the device has a kernel for this composite.
  std::function<bool(const Node&)> accepts;
  /// Whether its IntegerProduct takes a zero point for the result.
  bool rounds_products = false;
  /// Whether it takes this combined op, with the types and strides that it has. It may be empty.
  std::function<bool(const Node&)> combines{};
  bool fuse = true;
  bool verify = false;
  /// An output may keep the order in which it is made, which its `strides` then tell, in place of row-major.
  bool dense_outputs_in_any_order = false;
  /// The nodes that compute and store their results in float32 at least. It may be empty.
  std::function<bool(const Node&)> keeps_f32{};
  /// In order, the positions of the outputs that are stored as if they were none, and only then converted to their
  /// types.
  std::vector<size_t> taps{};
};

/// In order. The first, "trace", is the graph as it was built.
std::vector<std::string_view> phase_names();

/// An Input that has strides keeps them, and any other is row-major.
/// Runs the phases up to and including `last`, or all of them. After all of them, every node meets what ir/ops.h
/// promises to kernels, and each output is the whole of a dense tensor that no other output or input shares.
void run_passes(Builder& builder, const Target& target, std::string_view last = {});

}  // namespace hotgraph
