#pragma once

#include "formats/onnx/operator.h"

// The attributes that convolutions and pools share.

namespace hotgraph::onnx {

/// Of x [N, C, spatial...].
int spatial_rank(Value x);
Dims kernel_size(Value x, Value w);
int64_t groups_of(const NodeProto& node);
/// A list attribute of `count` entries. Each is at least `least`, which is also the default.
Dims list_of(const NodeProto& node, std::string_view attribute, int count, int64_t least);

/// The window as its attributes give it, before any padding that `auto_pad` works out.
op::Window written_window(const NodeProto& node, const Dims& size);
op::Window window_over(Value x, const NodeProto& node, const Dims& size);
op::Pool pool_over(Value x, const NodeProto& node, op::Pool::Kind kind);

std::string lacking_in_window(const NodeProto& node);

}  // namespace hotgraph::onnx
