#include "device/map_arguments.h"

#include <algorithm>
#include <bit>

#include "device/fast_divisor.h"
#include "device/geometry.h"
#include "device/map_source.h"

namespace hotgraph {
namespace {

/// Whether every run of `width` elements along the innermost axis can move as one vector.
bool moves_in_vectors(const Operand& operand, const Strides& strides, int width) {
  const auto element = static_cast<int64_t>(size_of(operand.dtype));
  const int64_t bytes = std::min<int64_t>(16, element * width);
  return strides[-1] == 1 && static_cast<int64_t>(operand.alignment) >= bytes &&
         std::all_of(strides.begin(), strides.end() - 1, [&](int64_t stride) { return stride * element % bytes == 0; });
}

/// Bit 0 stands for the result, and the others for the inputs. None is set unless the result's is.
int64_t vector_operands(const Problem& problem, const MapGeometry& geometry, int width) {
  if (!moves_in_vectors(problem.result, geometry.strides[0], width)) return 0;
  int64_t bits = 1;
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    if (moves_in_vectors(problem.inputs[i], geometry.strides[i + 1], width)) bits |= int64_t{2} << i;
  }
  return bits;
}

int64_t literal_bits(const Instruction& instruction) {
  if (!is_float(instruction.type)) return instruction.literal.integer;
  if (instruction.type == DType::F64) return std::bit_cast<int64_t>(instruction.literal.real);
  return std::bit_cast<uint32_t>(static_cast<float>(instruction.literal.real));
}

}  // namespace

MapArguments map_arguments(const Problem& problem) {
  const int width = map_width(problem);
  MapGeometry geometry = map_geometry(problem);
  const int64_t vectors = vector_operands(problem, geometry, width);
  const int64_t columns = geometry.shape[-1];
  const int64_t threads_per_row = ceil_div(columns, width);
  const int64_t thread_step = vectors ? width : 1;
  const int64_t lane_step = vectors ? 1 : threads_per_row;
  geometry.shape[-1] = threads_per_row;

  MapArguments arguments{std::vector<uint64_t>(geometry.strides.size()), element_count(geometry.shape), vectors != 0};
  const auto put = [&](auto... values) { (arguments.words.push_back(static_cast<uint64_t>(values)), ...); };
  put(arguments.threads, geometry.shape.size(), columns, thread_step, lane_step, vectors);
  for (Strides& strides : geometry.strides) {
    put(strides[-1] * lane_step);
    strides[-1] *= thread_step;
  }

  for (const Instruction& instruction : std::get<op::Map>(problem.op).program) {
    if (instruction.op == ScalarOp::Literal) put(literal_bits(instruction));
  }
  put(0);

  for (int axis = geometry.shape.size() - 1; axis >= geometry.shape.size() - kMaxRank; --axis) {
    const int64_t size = axis >= 0 ? geometry.shape[axis] : 1;
    const FastDivisor divisor(size < FastDivisor::kLimit ? size : 1);
    put(size, divisor.multiplier, divisor.shift);
    for (const Strides& strides : geometry.strides) put(axis >= 0 ? strides[axis] : 0);
  }
  return arguments;
}

}  // namespace hotgraph
