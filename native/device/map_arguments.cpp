#include "device/map_arguments.h"

#include <algorithm>
#include <bit>

#include "device/fast_divisor.h"
#include "device/geometry.h"
#include "device/map_source.h"

namespace hotgraph {
namespace {

/// For each operand, the offsets of a thread's elements from its first.
using LaneOffsets = std::vector<Dims>;

LaneOffsets evenly_spaced(const MapGeometry& geometry, int width, int64_t lane_step) {
  LaneOffsets offsets(geometry.strides.size());
  for (size_t k = 0; k < offsets.size(); ++k) {
    for (int lane = 0; lane < width; ++lane) offsets[k].push_back(lane * lane_step * geometry.strides[k][-1]);
  }
  return offsets;
}

/// Whether each thread's elements can move as one vector. Threads lie `strides` apart.
bool moves_in_vectors(const Operand& operand, const Dims& lane_offsets, const Strides& strides) {
  const auto element = static_cast<int64_t>(size_of(operand.dtype));
  const int64_t bytes = std::min<int64_t>(16, element * lane_offsets.size());
  return lane_offsets == Dims::axes(lane_offsets.size()) && static_cast<int64_t>(operand.alignment) >= bytes &&
         std::ranges::all_of(strides, [&](int64_t stride) { return stride * element % bytes == 0; });
}

/// A Map's loop with threads in place of the elements of its innermost axis.
struct ThreadLoop {
  MapGeometry threads;
  int64_t columns, thread_step, lane_step;
  LaneOffsets lane_offsets;

  static ThreadLoop along_last_axis(MapGeometry geometry, int width, bool adjacent) {
    const int64_t columns = geometry.shape[-1];
    const int64_t thread_step = adjacent ? width : 1;
    const int64_t lane_step = adjacent ? 1 : ceil_div(columns, width);
    LaneOffsets offsets = evenly_spaced(geometry, width, lane_step);
    geometry.shape[-1] = ceil_div(columns, width);
    for (Strides& strides : geometry.strides) strides[-1] *= thread_step;
    return {std::move(geometry), columns, thread_step, lane_step, std::move(offsets)};
  }

  /// Where the innermost axis is a fraction of the width, such as the pairs of a rotation, a thread takes several runs.
  static ThreadLoop of_neighbours(MapGeometry geometry, int width) {
    const int64_t run = geometry.shape[-1];
    if (geometry.shape.size() == 1 || run >= width || width % run != 0)
      return along_last_axis(std::move(geometry), width, true);
    LaneOffsets offsets(geometry.strides.size());
    for (size_t k = 0; k < offsets.size(); ++k) {
      Strides& strides = geometry.strides[k];
      for (int lane = 0; lane < width; ++lane)
        offsets[k].push_back(lane / run * strides[-2] + lane % run * strides[-1]);
      strides.erase(strides.size() - 1);
      strides[-1] *= width / run;
    }
    geometry.shape.erase(geometry.shape.size() - 1);
    const int64_t columns = geometry.shape[-1] * run;
    geometry.shape[-1] = ceil_div(columns, width);
    return {std::move(geometry), columns, width, 1, std::move(offsets)};
  }

  /// Where an outer axis repeats large inputs, as heads repeat a table of positions, it moves in to just outside a few
  /// lines of the result. Neighbouring threads then find those inputs in the nearest cache.
  void repeat_early(const Problem& problem) {
    constexpr int64_t kLeastRunBytes = 256;
    int first_inner = threads.shape.size();
    auto run_bytes = static_cast<int64_t>(size_of(problem.result.dtype)) * lane_offsets[0].size();
    while (first_inner > 0 && run_bytes < kLeastRunBytes) run_bytes *= threads.shape[--first_inner];
    if (first_inner < 2) return;
    const auto repeated_bytes = [&](int axis) {
      size_t bytes = 0;
      for (size_t i = 0; i < problem.inputs.size(); ++i) {
        const Strides& strides = threads.strides[i + 1];
        if (strides[axis] == 0 && strides[-1] != 0) bytes += size_of(problem.inputs[i].dtype);
      }
      return bytes;
    };
    int best = first_inner - 1;
    for (int axis = best - 1; axis >= 0; --axis) {
      if (repeated_bytes(axis) > repeated_bytes(best)) best = axis;
    }
    std::swap(threads.shape[best], threads.shape[first_inner - 1]);
    for (Strides& strides : threads.strides) std::swap(strides[best], strides[first_inner - 1]);
  }

  /// Those of which a thread reads one element, with bits as below.
  int64_t uniform_operands() const {
    int64_t bits = 0;
    for (size_t k = 1; k < lane_offsets.size(); ++k) {
      if (lane_offsets[k] == Dims::filled(lane_offsets[k].size(), 0)) bits |= int64_t{1} << k;
    }
    return bits;
  }

  /// Bit 0 stands for the result, and the others for the inputs. None is set unless the result's is.
  int64_t vector_operands(const Problem& problem) const {
    if (!moves_in_vectors(problem.result, lane_offsets[0], threads.strides[0])) return 0;
    int64_t bits = 1;
    for (size_t i = 0; i < problem.inputs.size(); ++i) {
      if (moves_in_vectors(problem.inputs[i], lane_offsets[i + 1], threads.strides[i + 1])) bits |= int64_t{2} << i;
    }
    return bits;
  }
};

int64_t literal_bits(const Instruction& instruction) {
  if (!is_float(instruction.type)) return instruction.literal.integer;
  if (instruction.type == DType::F64) return std::bit_cast<int64_t>(instruction.literal.real);
  return std::bit_cast<uint32_t>(static_cast<float>(instruction.literal.real));
}

}  // namespace

MapArguments map_arguments(const Problem& problem) {
  const int width = map_width(problem);
  const MapGeometry elements = map_geometry(problem);
  ThreadLoop loop = ThreadLoop::of_neighbours(elements, width);
  const int64_t vectors = loop.vector_operands(problem);
  if (vectors == 0) loop = ThreadLoop::along_last_axis(elements, width, false);
  loop.repeat_early(problem);
  const MapGeometry& geometry = loop.threads;

  MapArguments arguments{std::vector<uint64_t>(geometry.strides.size()), element_count(geometry.shape), vectors != 0};
  const auto put = [&](auto... values) { (arguments.words.push_back(static_cast<uint64_t>(values)), ...); };
  put(arguments.threads, geometry.shape.size(), loop.columns, loop.thread_step, loop.lane_step, vectors,
      loop.uniform_operands());
  for (const Dims& offsets : loop.lane_offsets) std::ranges::for_each(offsets, put);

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
