#include "ir/views.h"

namespace hotgraph {

std::optional<Placement> place_view(const Op& view, const Shape& shape, const Placement& placement) {
  Placement result = placement;
  if (const auto* reshape = std::get_if<op::Reshape>(&view)) {
    const auto strides = reshaped_strides(shape, placement.strides, reshape->shape);
    if (!strides) return std::nullopt;
    result.strides = *strides;
  } else if (const auto* permute = std::get_if<op::Permute>(&view)) {
    result.strides = placement.strides.permuted(permute->order);
  } else if (const auto* slice = std::get_if<op::Slice>(&view)) {
    result.offset += slice->start * placement.strides[slice->axis];
    if (slice->count > 1) result.strides[slice->axis] *= slice->step;
  } else {
    result.strides = broadcast_strides(shape, placement.strides, std::get<op::Broadcast>(view).shape);
  }
  return result;
}

}  // namespace hotgraph
