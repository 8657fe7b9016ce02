#include <array>

#include "compose/convolution.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/windows.h"

namespace hotgraph::onnx {
namespace {

/// From [outer, taps, middle, blocks, inner] to [outer * middle, positions, inner], where tap k of block l is added at
/// l * stride + k. A block is cut into pieces of one stride, and piece t belongs t strides further on. Rows of pieces
/// that are read with a pitch one shorter than they were written with are each shifted by just that.
Value overlap_add(Builder& b, Value x, int64_t stride) {
  const Shape& in = x->shape;
  const int64_t pieces = ceil_div(in[1], stride), rows = in[0] * in[2], steps = in[3] + pieces - 1;
  Value cut = b.reshape(padded(b, x, 1, 0, pieces * stride - in[1]), {in[0], pieces, stride, in[2], in[3], in[4]});
  Value spaced = padded(b, b.permute(cut, {0, 3, 1, 4, 2, 5}), 3, 0, pieces);
  Value shifted = b.slice(b.reshape(spaced, {rows, pieces * (steps + 1), stride, in[4]}), 1, 0, pieces * steps);
  Value sum = b.reduce(Reduction::Sum, b.reshape(shifted, {rows, pieces, steps * stride, in[4]}), {1});
  return b.reshape(sum, {rows, steps * stride, in[4]});
}

Value columns_to_image(Builder& b, const Call& c) {
  require_rank(c[0], 3, 3);
  const Shape image(c.integers(1));
  const op::Window window = written_window(c.node, Dims(c.integers(2)));
  const int rank = window.size.size();
  if (image.size() != rank) fail<InputError>("the image ", image, " and the block ", window.size, " differ in rank");
  Shape blocks;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t room = bounded(image[axis], 0, "image_shape") + window.pad_before[axis] + window.pad_after[axis];
    if (room < compose::reach(window, axis)) fail<InputError>("the block ", window.size, " does not fit in ", image);
    blocks.push_back((room - compose::reach(window, axis)) / window.strides[axis] + 1);
  }
  const Shape& in = c[0]->shape;
  const int64_t taps = element_count(window.size), channels = in[1] / taps;
  if (in[1] % taps != 0 || in[2] != element_count(blocks)) {
    fail<InputError>(c[0]->type(), " is not ", blocks, " blocks of ", window.size);
  }

  // Each axis in turn loses its taps, and its blocks become positions.
  Value x = widened(b, c[0]);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t middle = element_count(window.size.sub(axis + 1, rank) + image.sub(0, axis));
    x = b.reshape(
        x, {in[0] * channels, window.size[axis], middle, blocks[axis], element_count(blocks.sub(axis + 1, rank))});
    x = overlap_add(b, compose::dilated(b, x, 1, window.dilations[axis]), window.strides[axis]);
    x = padded(b, x, 1, -window.pad_before[axis], window.pad_before[axis] + image[axis] - x->shape[1]);
  }
  return b.cast(b.reshape(x, Shape{in[0], channels} + image), c[0]->dtype);
}

Value affine_grid(Builder& b, const Call& c) {
  const Shape size(c.integers(1));
  const int rank = size.size() - 2;
  if ((rank != 2 && rank != 3) || c[0]->shape != Shape{size[0], rank, rank + 1}) {
    fail<InputError>("the matrices ", c[0]->type(), " do not fit images of size ", size);
  }
  Value theta = widened(b, c[0]);
  const auto column = [&](int index) {
    return b.reshape(b.slice(theta, 2, index, 1), Shape{size[0]} + Shape::filled(rank, 1) + Shape{rank});
  };
  Value grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const auto extent = static_cast<double>(bounded(size[2 + axis], 0, "size"));
    Value doubled = b.cast(b.sub(b.mul(b.iota(size[2 + axis]), 2), extent - 1), theta->dtype);
    Value coordinate = b.div(doubled, c.node.flag("align_corners") && extent > 1 ? extent - 1 : extent);
    grid = b.add(grid, b.mul(along_axis(b, coordinate, 1 + axis, rank + 2), column(rank - 1 - axis)));
  }
  return b.cast(grid, c[0]->dtype);
}

Value center_crop_pad(Builder& b, const Call& c) {
  Value x = c[0];
  const Dims axes = axes_or_all(c.node.integers("axes"), x->rank());
  const Shape sizes(c.integers(1));
  if (sizes.size() != axes.size()) fail<InputError>(sizes.size(), " sizes for ", axes.size(), " axes");
  for (int i = 0; i < axes.size(); ++i) {
    const int64_t growth = bounded(sizes[i], 0, "shape") - x->shape[axes[i]];
    x = padded(b, x, static_cast<int>(axes[i]), growth / 2, growth - growth / 2);
  }
  return x;
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "Col2Im", .lower = columns_to_image, .inputs = {3}, .by_value = {1, 2}},
    {.name = "AffineGrid", .lower = affine_grid, .inputs = {2}, .by_value = {1}},
    {.name = "CenterCropPad", .lower = center_crop_pad, .inputs = {2}, .by_value = {1}},
});

}  // namespace

std::span<const Operator> image_operators() { return kOperators; }

}  // namespace hotgraph::onnx
