// LayerNorm and RMSNorm of many short rows, such as an image's pixels or a sequence's heads. A thread takes the same
// eight columns of four rows, whose loads and reductions overlap. Bound by memory, so blocks start from the last rows,
// which the kernel before has most likely left in L2. A rotation that follows gets its partners by shuffles.

#include <limits>
#include <optional>

#include "device/row_geometry.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/epilogue.cuh"
#include "kernels/indexing.cuh"
#include "kernels/rows.cuh"
#include "kernels/select.h"
#include "kernels/short_norm.h"

namespace hotgraph::cuda {
namespace {

constexpr int kRows = 4;
constexpr int kThreads = 256;
constexpr int kAxes = 3;
constexpr int kQuad = kRowVector / 2;

struct Rotation {
  const void *cos, *sin;
  DType dtype;
  bool interleaved;
  int strides[kAxes];
  bool one_for_both;  ///< The members of a pair share an entry of each table.
};

struct ShortNormTask {
  const void* x;
  void* result;
  const float *gain, *bias;
  DType x_type, result_type;
  uint32_t rows, width;
  FastDivisor sizes[kAxes - 1];  ///< Innermost first.
  int64_t strides[kAxes];
  op::Norm norm;
  Rotation rotation;
};

using RowValues = float[kRowVector];

template <class Stride>
__device__ __forceinline__ Stride row_start(const ShortNormTask& task, const Stride (&strides)[kAxes], uint32_t row) {
  row = min(row, task.rows - 1);
  Stride start = 0;
#pragma unroll
  for (int axis = 0; axis < kAxes - 1; ++axis)
    start += static_cast<Stride>(peel(row, task.sizes[axis])) * strides[axis];
  return start + static_cast<Stride>(row) * strides[kAxes - 1];
}

/// A thread's entries of the tables. Its columns come in two quads, which may lie in different halves of the row.
class Rotator {
 public:
  __device__ __forceinline__ Rotator(const ShortNormTask& task, int column)
      : rotation_(task.rotation), half_(task.width / 2), column_(column) {}

  __device__ __forceinline__ void prefetch(int start) const {
    prefetch_line(rotation_.cos, rotation_.dtype, start + entry_of(column_));
    prefetch_line(rotation_.sin, rotation_.dtype, start + entry_of(column_));
  }

  /// Takes the row of the tables that begins at `start`, unless it has that one already.
  __device__ __forceinline__ void load(int start) {
    if (start == start_) return;
    start_ = start;
    with_stored_type<float>(rotation_.dtype, [&](auto dtype) {
#pragma unroll
      for (int quad = 0; quad < 2; ++quad) {
        load_quad(rotation_.cos, dtype, column_ + quad * kQuad, cos_[quad]);
        load_quad(rotation_.sin, dtype, column_ + quad * kQuad, sin_[quad]);
      }
    });
  }

  /// By the whole warp.
  __device__ __forceinline__ void rotate(RowValues& values) const {
    RowValues partners;
    if (rotation_.interleaved) {
#pragma unroll
      for (int j = 0; j < kRowVector; ++j) partners[j] = j % 2 == 0 ? -values[j + 1] : values[j - 1];
    } else {
#pragma unroll
      for (int j = 0; j < kRowVector; ++j) {
        const int own = column_ + j / kQuad * kQuad;
        const unsigned other = own < half_ ? own + half_ : own - half_;
        const float given = half_ % kRowVector == 0 ? values[j] : values[j ^ kQuad];
        const float taken = __shfl_sync(kAllLanes, given, other / kRowVector, blockDim.x);
        partners[j] = own < half_ ? -taken : taken;
      }
    }
#pragma unroll
    for (int j = 0; j < kRowVector; ++j)
      values[j] = fmaf(partners[j], sin_[j / kQuad][j % kQuad], values[j] * cos_[j / kQuad][j % kQuad]);
  }

 private:
  __device__ __forceinline__ int entry_of(int column) const {
    if (!rotation_.one_for_both) return column;
    return rotation_.interleaved ? column / 2 : column < half_ ? column : column - half_;
  }

  __device__ __forceinline__ void load_quad(const void* table, DType dtype, int column, float (&entries)[kQuad]) const {
    if (rotation_.interleaved && rotation_.one_for_both) {
      float pairs[kQuad / 2];
      load_floats(table, dtype, start_ + entry_of(column), pairs);
#pragma unroll
      for (int j = 0; j < kQuad; ++j) entries[j] = pairs[j / 2];
    } else {
      load_floats(table, dtype, start_ + entry_of(column), entries);
    }
  }

  const Rotation& rotation_;
  int half_, column_;
  int start_ = std::numeric_limits<int>::min();
  float cos_[2][kQuad], sin_[2][kQuad];
};

/// Gives every thread of a row the mean of `term` over it, for each of its rows.
template <class Term>
__device__ __forceinline__ void row_means(const ShortNormTask& task, const float (&values)[kRows * kRowVector],
                                          Term term, float (&means)[kRows]) {
  const float share = threadIdx.x * kRowVector < task.width ? __fdividef(1.0F, static_cast<float>(task.width)) : 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    means[i] = 0;
#pragma unroll
    for (int j = 0; j < kRowVector; ++j) means[i] += term(values[i * kRowVector + j]);
    means[i] = share > 0 ? means[i] * share : 0;
  }
#pragma unroll 1
  for (unsigned distance = blockDim.x / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (float& mean : means) mean += __shfl_xor_sync(kAllLanes, mean, distance);
  }
}

template <bool kRotates>
__global__ void __launch_bounds__(kThreads, kRotates ? 3 : 4)
    normalize_short_rows(const __grid_constant__ ShortNormTask task) {
  begin_kernel();
  const bool inside = threadIdx.x * kRowVector < task.width;
  const uint32_t column = inside ? threadIdx.x * kRowVector : 0;
  // Neighbouring rows are usually heads of one token, and share their row of the tables.
  const uint32_t step = kRotates ? 1 : blockDim.y;
  const uint32_t first = (gridDim.x - 1 - blockIdx.x) * kRows * blockDim.y + threadIdx.y * (kRotates ? kRows : 1);

  float values[kRows * kRowVector];
  const auto row = [&](int i) -> RowValues& { return *reinterpret_cast<RowValues*>(values + i * kRowVector); };
  with_stored_type<float>(task.x_type, [&](auto dtype) {
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      load_floats(task.x, dtype, row_start(task, task.strides, first + i * step) + column, row(i));
  });
  Rotator rotator(task, column);
  if constexpr (kRotates) rotator.prefetch(row_start(task, task.rotation.strides, first));

  float means[kRows];
  if (task.norm.centre) {
    row_means(task, values, [](float x) { return x; }, means);
#pragma unroll
    for (int i = 0; i < kRows * kRowVector; ++i) values[i] -= means[i / kRowVector];
  }
  row_means(task, values, [](float x) { return x * x; }, means);
  float gain[kRowVector] = {1, 1, 1, 1, 1, 1, 1, 1}, bias[kRowVector] = {};
  if (task.gain != nullptr) load_floats(task.gain, DType::F32, column, gain);
  if (task.bias != nullptr) load_floats(task.bias, DType::F32, column, bias);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const float scale = rsqrtf(means[i] + task.norm.epsilon);
#pragma unroll
    for (int j = 0; j < kRowVector; ++j) row(i)[j] = fmaf(row(i)[j] * scale, gain[j], bias[j]);
  }
  if constexpr (!kRotates) activate(values, op::Epilogue{.activation = task.norm.activation});

  with_stored_type<float>(task.result_type, [&](auto dtype) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const uint32_t number = first + i * step;
      if constexpr (kRotates) {
        rotator.load(row_start(task, task.rotation.strides, number));
        rotator.rotate(row(i));
      }
      if (inside && number < task.rows) store_floats(task.result, dtype, int64_t{number} * task.width + column, row(i));
    }
  });
}

bool has_short_rows(const Problem& problem, const RowGeometry& rows) {
  const RowTensors tensors = row_tensors(problem);
  return rows_move_in_vectors(problem) && tensors.width <= kRowVector * kWarpSize &&
         tensors.rows < FastDivisor::kLimit / 2 && rows.shape.size() <= kAxes;
}

Selection accept_short_rows(const Problem& problem, const RowGeometry& rows, const std::optional<Rotation>& rotation) {
  const RowTensors tensors = row_tensors(problem);
  ShortNormTask prepared{.x_type = tensors.x_type,
                         .result_type = tensors.result_type,
                         .rows = static_cast<uint32_t>(tensors.rows),
                         .width = static_cast<uint32_t>(tensors.width),
                         .norm = std::get<op::Norm>(problem.op),
                         .rotation = rotation.value_or(Rotation{})};
  for (int axis = 0; axis < rows.shape.size(); ++axis) {
    if (axis < kAxes - 1) prepared.sizes[axis] = FastDivisor(rows.shape[-1 - axis]);
    prepared.strides[axis] = rows.strides[RowGeometry::kX][-1 - axis];
  }
  const unsigned lanes = std::bit_ceil(prepared.width / kRowVector);
  const LaunchShape shape{dim3(ceil_div(tensors.rows, kRows * kThreads / lanes)), dim3(lanes, kThreads / lanes)};
  const auto kernel = rotation ? normalize_short_rows<true> : normalize_short_rows<false>;
  const char* name = rotation ? "norm x8 of 4 rows, rotated" : "norm x8 of 4 rows";
  return accept(name, [prepared, kernel, shape](CudaStream& stream, const Arguments& arguments) {
    ShortNormTask task = prepared;
    task.x = arguments.inputs[0].as();
    task.result = arguments.result.as();
    task.gain = optional_input<float>(arguments, 1);
    task.bias = optional_input<float>(arguments, 2);
    task.rotation.cos = optional_input(arguments, op::RotatedNorm::kCos);
    task.rotation.sin = optional_input(arguments, op::RotatedNorm::kSin);
    launch(stream, kernel, shape, task);
  });
}

/// With the last two axes as one, of stride 1.
Operand with_pairs_joined(Operand operand, const Shape& shape) {
  const int rows = shape.size() - 2;
  operand.strides = broadcast_strides(operand.shape, operand.strides, shape).sub(0, rows) + Strides{1};
  operand.shape = shape.sub(0, rows) + Shape{shape[-2] * shape[-1]};
  return operand;
}

}  // namespace

Selection select_short_norm(const Context& context, const Problem& problem) {
  const RowGeometry rows = row_geometry(problem);
  const auto& [x, gain, bias] = rows.strides;
  const Strides zeros = Strides::filled(rows.shape.size(), 0);
  if (!has_short_rows(problem, rows) || !fills_gpu(context, row_tensors(problem)) || gain != zeros || bias != zeros) {
    return refuse("not many short rows with one gain");
  }
  return accept_short_rows(problem, rows, std::nullopt);
}

Selection select_rotated_norm(const Context&, const Problem& problem) {
  const auto& [norm, interleaved] = std::get<op::RotatedNorm>(problem.op);
  const Shape& shape = problem.result.shape;
  const Operand& x = problem.inputs[0];
  const Operand& cos = problem.inputs[op::RotatedNorm::kCos];
  const Operand& sin = problem.inputs[op::RotatedNorm::kSin];
  const Strides table = broadcast_strides(cos.shape, cos.strides, shape);
  const int64_t member_stride = table[interleaved ? -1 : -2];
  const auto is_run = [&](const Strides& strides) { return strides[-1] == 1 && strides[-2] == shape[-1]; };
  const auto has_vectors = [](const Operand& operand) { return !operand.present || aligned_for(operand, kRowVector); };
  const bool one_for_both = member_stride == 0 && table[interleaved ? -2 : -1] == 1;
  if (norm.activation != op::Activation::None || x.dtype == DType::F64 || cos.dtype == DType::F64 ||
      sin.dtype != cos.dtype || !same_strides(shape, broadcast_strides(sin.shape, sin.strides, shape), table) ||
      !is_run(x.strides) || !is_run(problem.result.strides) || !(one_for_both || is_run(table)) ||
      !std::ranges::all_of(problem.inputs, has_vectors)) {
    return refuse("the rows and their tables do not move in vectors");
  }

  // The tables' rows are found as those of a gain and a bias would be.
  const Op plain = norm;
  const std::array inputs{with_pairs_joined(x, shape), with_pairs_joined(cos, shape), with_pairs_joined(sin, shape)};
  const Operand result = with_pairs_joined(problem.result, shape);
  const Problem joined{plain, inputs, result};
  const RowGeometry rows = row_geometry(joined);
  if (!has_short_rows({plain, joined.inputs.first(1), result}, rows))
    return refuse("not short rows that move in vectors");
  Rotation rotation{.dtype = cos.dtype, .interleaved = interleaved, .one_for_both = one_for_both};
  for (int axis = 0; axis < rows.shape.size(); ++axis) {
    const int64_t stride = rows.strides[RowGeometry::kGain][-1 - axis];
    if (std::abs(stride) * rows.shape[-1 - axis] >= FastDivisor::kLimit / (kAxes + 1))
      return refuse("the tables are huge");
    if (stride % kQuad != 0) return refuse("the tables' rows do not move in vectors");
    rotation.strides[axis] = static_cast<int>(stride);
  }
  return accept_short_rows(joined, rows, rotation);
}

}  // namespace hotgraph::cuda
