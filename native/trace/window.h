#pragma once

#include <span>
#include <vector>

#include "hotgraph/detail/trace.h"
#include "ir/builder.h"
#include "ir/key.h"
#include "ir/views.h"
#include "runtime/tensor.h"

namespace hotgraph::trace {

/// Which elements of some memory a tensor shows.
struct Window : TensorType {
  Placement placement;

  static Window whole(const TensorType& type) { return {type, {row_major(type.shape), 0}}; }
  static Window of(const detail::Tensor& tensor);

  bool is_dense() const { return is_row_major(shape, placement.strides); }
  /// Throws InputError if the view does not fit. There is none for a Reshape that needs a copy.
  std::optional<Window> view(const Op& op) const;
  detail::Tensor in(std::shared_ptr<detail::Block> block) const;
  HostTensor in(const HostTensor& dense) const;
  void append_key(std::string& key) const { add_to_key(key, dtype, shape, placement.strides, placement.offset); }
};

Op op_of(const detail::ViewStep& step);

/// The views that lead from a tensor to a part of it. A Slice may overhang the end, where nothing is read.
using Route = std::vector<Op>;

/// The route to a window from its memory, as a vector of `count` elements.
Route route_to(const Window& window, int64_t count);
Value follow(Builder& builder, Value root, std::span<const Op> route);
/// What `root` becomes when the end of the route is overwritten with `values`.
Value write_back(Builder& builder, Value root, std::span<const Op> route, Value values);

}  // namespace hotgraph::trace
