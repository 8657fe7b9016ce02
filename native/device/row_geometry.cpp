#include "device/row_geometry.h"

namespace hotgraph {

RowGeometry row_geometry(const Problem& problem) {
  const Operand& result = problem.result;
  const int axes = result.rank() - 1;
  std::array<Strides, RowGeometry::kInputs + 1> strides;
  strides.fill(Strides::filled(axes, 0));
  strides[0] = result.strides.sub(0, axes);
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const Operand& input = problem.inputs[i];
    if (input.present) strides.at(i + 1) = broadcast_strides(input.shape, input.strides, result.shape).sub(0, axes);
  }
  Shape shape = result.shape.sub(0, axes);
  simplify_loop(shape, strides);
  if (shape == Shape{1}) strides.fill({0});
  return {shape, {strides[1], strides[2], strides[3]}};
}

}  // namespace hotgraph
