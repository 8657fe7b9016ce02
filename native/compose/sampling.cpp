// The pixels become the rows of a table. The taps of all points lie along a new first axis, so one Map finds their
// rows, one finds their weights, and one Gather fetches them whole.

#include "compose/sampling.h"

#include "compose/basics.h"

namespace hotgraph::compose {
namespace {

int64_t taps_on_an_axis(Interpolation interpolation) {
  if (interpolation == Interpolation::Nearest) return 1;
  return interpolation == Interpolation::Linear ? 2 : 4;
}

/// Brings a position outside the image to the one within it that has its value.
Value brought_inside(Builder& b, Value position, double extent, const Sampling& how) {
  const double low = how.align_corners ? 0 : -0.5, period = 2 * (extent - 1 - 2 * low);
  if (how.border == Border::Reflection && period > 0) {
    Value phase = b.map(ScalarOp::Mod, b.sub(position, low), period);
    position = b.add(b.map(ScalarOp::Min, {phase, b.sub(period, phase)}), low);
  }
  return clamp(b, position, 0, extent - 1);
}

Value weight_at(Builder& b, Value distance, Interpolation interpolation) {
  if (interpolation == Interpolation::Linear) return b.sub(1, distance);
  Value near = b.add(b.mul(b.mul(b.sub(b.mul(distance, kCubicA + 2), kCubicA + 3), distance), distance), 1);
  Value far = b.mul(b.sub(b.mul(b.add(b.mul(b.sub(distance, 5), distance), 8), distance), 4), kCubicA);
  return b.where(b.map(ScalarOp::Less, distance, 1), near, far);
}

/// The taps of the points on one axis. Their positions are whole numbers, and lie inside unless the border is zeros.
struct Taps {
  Value positions;
  Value weights = nullptr;
};

/// `steps` leads from the pixel at or before a point to each of its taps.
Taps taps_around(Builder& b, Value coordinate, Value steps, double extent, const Sampling& how) {
  const bool zeros = how.border == Border::Zeros;
  if (how.interpolation == Interpolation::Nearest) {
    return {b.map(ScalarOp::Round, {zeros ? coordinate : brought_inside(b, coordinate, extent, how)})};
  }
  // This far out no tap is inside. Going no further keeps the weights of an infinite coordinate finite.
  if (how.border != Border::Reflection) coordinate = clamp(b, coordinate, -3, extent + 2);
  Value positions = b.add(b.map(ScalarOp::Floor, {coordinate}), steps);
  return {zeros ? positions : brought_inside(b, positions, extent, how),
          weight_at(b, b.map(ScalarOp::Abs, {b.sub(coordinate, positions)}), how.interpolation)};
}

}  // namespace

Border border_named(std::string_view name) {
  using enum Border;
  return named<Border>("padding_mode", name, {{"zeros", Zeros}, {"border", Edge}, {"reflection", Reflection}});
}

Value sample(Builder& b, Value x, const Points& points, const Sampling& how) {
  const int rank = x->rank() - 2;
  const TensorType& where = points.coordinates[0]->type();
  const int64_t width = taps_on_an_axis(how.interpolation), pixels = x->shape[0] * extent_of(x, 2, x->rank());
  const Shape stencil = Shape::filled(rank, width);

  Value rows = points.image, inside = nullptr, weights = points.gain;
  for (int axis = 0; axis < rank; ++axis) {
    const auto extent = static_cast<double>(x->shape[2 + axis]);
    Value steps = along_axis(b, b.sub(b.iota(width), width == 4 ? 1.0 : 0.0), axis, rank);
    steps = along_axis(b, b.broadcast(b.cast(steps, where.dtype), stencil), 0, 1 + where.rank());
    const Taps taps = taps_around(b, points.coordinates[axis], steps, extent, how);
    rows = b.add(b.mul(rows, extent), b.cast(taps.positions, DType::I64));
    if (taps.weights) weights = weights ? b.mul(weights, taps.weights) : taps.weights;
    if (how.border != Border::Zeros) continue;
    Value within = b.map(
        ScalarOp::And, {b.map(ScalarOp::LessEqual, 0, taps.positions), b.map(ScalarOp::Less, taps.positions, extent)});
    inside = inside ? b.map(ScalarOp::And, {inside, within}) : within;
  }

  Value table = b.reshape(b.move_axis(x, 1, -1), {pixels, x->shape[1]});
  if (inside) {
    // A row of zeros, since a weight of zero would not hide an infinite pixel.
    table = padded(b, table, 0, 0, 1);
    rows = b.where(inside, rows, b.scalar(integer_scalar(pixels), DType::I64));
  }
  Value terms = b.gather(table, rows, 0);
  if (!weights) return terms;
  weights = b.reshape(weights, weights->shape + Shape{1});
  return b.cast(width == 1 ? b.mul(b.cast(terms, where.dtype), weights) : weighted_sum(b, terms, weights, 0), x->dtype);
}

Value grid_sample(Builder& b, Value x, Value grid, const Sampling& how) {
  require_rank(x, 3);
  const int rank = x->rank() - 2;
  if (!is_float(grid->dtype) || grid->rank() != x->rank() || grid->shape[0] != x->shape[0] || grid->shape[-1] != rank) {
    fail<InputError>("the grid for ", x->type(), " must hold floats, in a shape of ", x->rank(), " axes from ",
                     x->shape[0], " to ", rank, ", but is ", grid->type());
  }
  const Shape shape = grid->shape.sub(0, rank + 1);
  const DType real = x->dtype == DType::F64 || grid->dtype == DType::F64 ? DType::F64 : DType::F32;
  Points points{.coordinates = {}, .image = along_axis(b, b.iota(shape[0]), 0, shape.size())};
  for (int axis = 0; axis < rank; ++axis) {
    const auto extent = static_cast<double>(x->shape[2 + axis]);
    Value from_start = b.add(b.cast(b.reshape(b.slice(grid, -1, rank - 1 - axis, 1), shape), real), 1);
    points.coordinates.push_back(how.align_corners ? b.mul(from_start, (extent - 1) / 2)
                                                   : b.sub(b.mul(from_start, extent / 2), 0.5));
  }
  return b.move_axis(sample(b, x, points, how), -1, 1);
}

}  // namespace hotgraph::compose
