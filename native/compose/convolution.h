#pragma once

#include "ir/builder.h"

namespace hotgraph::compose {

// The callers see to it that x, the weight and the window have the same spatial rank, and that sizes, strides,
// dilations and groups are positive.

/// How many elements a window covers, gaps included.
inline int64_t reach(const op::Window& window, int axis) {
  return (window.size[axis] - 1) * window.dilations[axis] + 1;
}

/// What conv_transpose() takes in place of the weight [C, O / groups, size...]. It is apart so that it can be folded.
Value transposed_filters(Builder& b, Value w, const op::Window& window, int64_t groups);
/// The window's padding is cropped from the result, and a negative amount extends it.
Value conv_transpose(Builder& b, Value x, Value filters, const op::Window& window, int64_t groups);

/// A convolution each of whose taps is moved by an offset, read by linear interpolation, and scaled by the mask, if
/// that is not null. The offsets are [N, offset_groups * taps * spatial rank, out...], and the mask is
/// [N, offset_groups * taps, out...].
Value deform_conv(Builder& b, Value x, Value w, Value offsets, Value mask, const op::Window& window, int64_t groups,
                  int64_t offset_groups);

}  // namespace hotgraph::compose
