#pragma once

#include <algorithm>
#include <bit>

#include "host/launch.h"
#include "kernels/numbers.cuh"
#include "kernels/warp.cuh"

// Rows for Norm and Softmax, which make several passes over each. A block is [rows][lanes]: a row belongs to part of a
// warp, or else to the whole block. The passes are written once, against either kind of Row.

namespace hotgraph::cuda {

struct RowTensors {
  const void* x;
  void* result;
  DType x_type, result_type;
  int64_t rows, width;
};

/// Combines a value across a row's threads, and gives it to them all. Each call in a kernel needs its own kCall.
template <int kCall, class Combine>
__device__ __forceinline__ float across_row(float value, float identity, Combine combine) {
  __shared__ float warp_values[kWarpSize];
  if (blockDim.x <= kWarpSize) return warp_reduce(value, combine, blockDim.x);
  value = warp_reduce(value, combine);
  const unsigned lane = threadIdx.x % kWarpSize;
  if (lane == 0) warp_values[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  if (blockDim.x > 4 * kWarpSize)
    return warp_reduce(lane < blockDim.x / kWarpSize ? warp_values[lane] : identity, combine);
  // A few reads are quicker than five more shuffles.
  value = combine(warp_values[0], warp_values[1]);
  if (blockDim.x > 2 * kWarpSize) value = combine(value, warp_values[2]);
  return blockDim.x > 3 * kWarpSize ? combine(value, warp_values[3]) : value;
}

/// Read once into registers, as kCount vectors of kVector elements for each thread.
template <int kVector, int kCount>
class HeldRow {
 public:
  static constexpr int kWidth = kVector;
  static constexpr bool kOneVector = kCount == 1;
  static constexpr int kMaxThreads = 512;

  HeldRow() = default;
  /// Threads past the last row repeat it, so that they can take part in shuffles, and store nothing.
  __device__ HeldRow(const RowTensors& tensors, int64_t block)
      : tensors_(tensors), width_(static_cast<int>(tensors.width)), number_(block * blockDim.y + threadIdx.y) {
    stores_ = number_ < tensors.rows;
    if (!stores_) number_ = tensors.rows - 1;
  }

  /// Its place in the result.
  __device__ int64_t number() const { return number_; }

  /// The row starts at element `start` of x. `dtype` is x's, as with_stored_type() gives it.
  __device__ __forceinline__ void load(DType dtype, int64_t start) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      load_floats(tensors_.x, dtype, start + (column(i) < width_ ? column(i) : 0), values_[i]);
  }

  /// visit(element) for each of this thread's.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column(i) >= width_) continue;
#pragma unroll
      for (int j = 0; j < kVector; ++j) visit(values_[i][j]);
    }
  }

  /// finish(column, vector) turns each vector into its result.
  template <class Finish>
  __device__ __forceinline__ void store(Finish finish) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (!stores_ || column(i) >= width_) continue;
      finish(column(i), values_[i]);
      store_floats(tensors_.result, tensors_.result_type, number_ * width_ + column(i), values_[i]);
    }
  }

 private:
  __device__ static int column(int i) { return (i * blockDim.x + threadIdx.x) * kVector; }

  RowTensors tensors_;
  int width_;
  int64_t number_;
  bool stores_;
  float values_[kCount][kVector] = {};
};

/// Too wide for registers, so each pass reads it again.
template <int kVector>
class StreamedRow {
 public:
  static constexpr int kWidth = kVector;
  static constexpr bool kOneVector = false;
  static constexpr int kMaxThreads = 1024;

  StreamedRow() = default;
  __device__ StreamedRow(const RowTensors& tensors, int64_t block) : tensors_(tensors), number_(block) {}

  __device__ int64_t number() const { return number_; }
  __device__ void load(DType, int64_t start) { start_ = start; }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    read([&](int64_t, float (&vector)[kVector]) {
#pragma unroll
      for (int j = 0; j < kVector; ++j) visit(vector[j]);
    });
  }

  template <class Finish>
  __device__ __forceinline__ void store(Finish finish) {
    read([&](int64_t column, float (&vector)[kVector]) {
      finish(column, vector);
      store_floats(tensors_.result, tensors_.result_type, number_ * tensors_.width + column, vector);
    });
  }

 private:
  template <class Use>
  __device__ __forceinline__ void read(Use use) const {
    for (int64_t column = threadIdx.x * kVector; column < tensors_.width; column += kMaxThreads * kVector) {
      float vector[kVector];
      load_floats(tensors_.x, tensors_.x_type, start_ + column, vector);
      use(column, vector);
    }
  }

  RowTensors tensors_;
  int64_t number_;
  int64_t start_ = 0;
};

inline RowTensors row_tensors(const Problem& problem) {
  const Operand& x = problem.inputs[0];
  return {nullptr, nullptr, x.dtype, problem.result.dtype, x.count() / x.shape[-1], x.shape[-1]};
}

inline LaunchShape held_row_shape(const Context& context, int64_t rows, int64_t threads_per_row) {
  if (threads_per_row > kWarpSize) return {dim3(rows), dim3(round_up(threads_per_row, kWarpSize))};
  const unsigned lanes = std::bit_ceil(static_cast<unsigned>(threads_per_row));
  // A few rows are spread over as many multiprocessors as they can be.
  const unsigned threads = rows * lanes > int64_t{4} * kWarpSize * context.multiprocessors ? 4 * kWarpSize : kWarpSize;
  return {dim3(ceil_div(rows, threads / lanes)), dim3(lanes, threads / lanes)};
}

inline constexpr int kRowVector = 8;

inline bool rows_move_in_vectors(const Problem& problem) {
  const auto aligned = [](const Operand& operand) {
    if (!operand.present) return true;
    for (int axis = 0; axis < operand.rank() - 1; ++axis) {
      if (operand.shape[axis] > 1 && operand.strides[axis] % kRowVector != 0) return false;
    }
    return operand.shape[-1] % kRowVector == 0 && aligned_for(operand, kRowVector);
  };
  return aligned(problem.result) && std::ranges::all_of(problem.inputs, aligned);
}

/// With a vector for each thread, so many times over.
inline bool fills_gpu(const Context& context, const RowTensors& tensors, int64_t times = 1) {
  return tensors.rows * tensors.width > times * 1024 * kRowVector * context.multiprocessors;
}

/// Chooses a kind of Row, and returns make(std::type_identity<Row>, its launch shape, its name).
template <class Make>
Selection select_row_kernel(const Context& context, const Problem& problem, Make make) {
  using Quick = HeldRow<kRowVector, 1>;
  using Deep = HeldRow<kRowVector, 4>;
  using Unaligned = HeldRow<1, 8>;

  const RowTensors tensors = row_tensors(problem);
  if (tensors.x_type == DType::F64 || tensors.result_type == DType::F64) return refuse("no float64 kernel");
  const auto held = [&](int64_t threads) { return held_row_shape(context, tensors.rows, threads); };
  const LaunchShape streamed{dim3(tensors.rows), StreamedRow<1>::kMaxThreads};

  if (!rows_move_in_vectors(problem)) {
    const int64_t threads = ceil_div(tensors.width, 8);
    if (threads > Unaligned::kMaxThreads) return make(std::type_identity<StreamedRow<1>>{}, streamed, "streamed");
    return make(std::type_identity<Unaligned>{}, held(threads), "x1");
  }

  // One vector for each thread has the least latency, and four have more loads in flight for each reduction. They
  // measured level at about six times a full GPU.
  constexpr int64_t kDeepFrom = 4;
  const int64_t vectors = tensors.width / kRowVector;
  if (vectors <= (fills_gpu(context, tensors, kDeepFrom) ? kWarpSize / 2 : Quick::kMaxThreads))
    return make(std::type_identity<Quick>{}, held(vectors), "x8");
  if (vectors <= 4 * Deep::kMaxThreads) return make(std::type_identity<Deep>{}, held(ceil_div(vectors, 4)), "x32");
  return make(std::type_identity<StreamedRow<kRowVector>>{}, streamed, "streamed x8");
}

}  // namespace hotgraph::cuda
