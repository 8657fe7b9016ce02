#pragma once

#include "compose/basics.h"
#include "formats/onnx/operator.h"

// What the lowering functions of several families share.

namespace hotgraph::onnx {

using compose::along_axis;
using compose::axes_or_all;
using compose::clamp;
using compose::distinct_axes;
using compose::extent_of;
using compose::filled;
using compose::flipped;
using compose::kInfinity;
using compose::less;
using compose::padded;
using compose::per_channel;
using compose::Reduction;
using compose::Repeat;
using compose::repeated;
using compose::require_rank;
using compose::widened;
using compose::with_extent;

// ---- For an Operator's `lacking`

/// "mode='wrap'", unless the attribute is absent or is one of `known`.
std::string unless_one_of(const NodeProto& node, std::string_view attribute,
                          std::initializer_list<std::string_view> known);
/// Describes the element type that an attribute names, unless it is absent or hotgraph has that type.
std::string unless_known_type(const NodeProto& node, std::string_view attribute);

// ---- Numbers from a file, which may be anything

DType type_attribute(const NodeProto& node, std::string_view attribute);
/// A pad, stride, count or the like, checked to be at least `least` and small enough that two can be multiplied.
int64_t bounded(int64_t value, int64_t least, std::string_view what);

}  // namespace hotgraph::onnx
