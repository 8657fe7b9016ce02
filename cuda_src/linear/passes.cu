// A block takes one row, or a part of one. Both passes are bound by L2.

#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/rows.cuh"
#include "linear/gate.cuh"
#include "linear/passes.h"
#include "linear/weights.h"

namespace hotgraph::cuda {
namespace {

constexpr int kMostScaleThreads = 1024;
constexpr int kFinishThreads = 256, kFinishItems = 4;
/// A row's largest element ends up below 2 to this power.
constexpr int kTopExponent = 14;

/// A thread's part of a tile of packed weights' columns: the same four in each pair of runs.
struct Bundle {
  static constexpr int kColumns = 16;
  static constexpr int kEachTile = kTileColumns / kColumns;

  static __device__ __forceinline__ int64_t column(uint32_t number, int pair) {
    return int64_t{number / kEachTile} * kTileColumns + pair * 2 * kRunColumns + number % kEachTile * 4;
  }

  __device__ __forceinline__ void load(const float* row, int64_t columns, uint32_t number) {
    const bool vectors = columns % 4 == 0 && reinterpret_cast<uintptr_t>(row) % sizeof(float4) == 0;
    if (vectors) {
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        if (column(number, pair) < columns) load_floats(row, DType::F32, column(number, pair), values[pair]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        if (const int64_t own = column(number, i / 4) + i % 4; own < columns) values[i / 4][i % 4] = row[own];
      }
    }
  }

  float values[4][4] = {};
};

/// Of x times the gain. Adds the squares of x.
__device__ __forceinline__ Bundle gained_bundle(const ScaleRows& pass, uint32_t number, float& squares) {
  Bundle x, gain;
  x.load(pass.x + blockIdx.x * pass.columns, pass.columns, number);
  if (pass.gain == nullptr) return x;
  gain.load(pass.gain, pass.columns, number);
#pragma unroll
  for (int i = 0; i < Bundle::kColumns; ++i) {
    float& value = x.values[i / 4][i % 4];
    squares = fmaf(value, value, squares);
    value *= gain.values[i / 4][i % 4];
  }
  return x;
}

__device__ __forceinline__ void store_bundle(const ScaleRows& pass, uint32_t number, const Bundle& bundle,
                                             float scale) {
  if (pass.for_fragments) {
    const int64_t start = blockIdx.x * round_up(pass.columns, kTileColumns) + number * Bundle::kColumns;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = bundle.values[i / 2][2 * half + i % 2] * scale;
      store_floats(pass.scaled, DType::F16, start + 8 * half, values);
    }
    return;
  }
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    const int64_t column = Bundle::column(number, pair), index = blockIdx.x * pass.columns + column;
    float values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = bundle.values[pair][i] * scale;
    if (pass.columns % 4 == 0) {
      if (column < pass.columns) store_floats(pass.scaled, pass.dtype, index, values);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (column + i < pass.columns) store_float(pass.scaled, pass.dtype, index + i, values[i]);
      }
    }
  }
}

/// A thread keeps its last bundle, and reads any others again.
__global__ void __launch_bounds__(kMostScaleThreads) scale_rows(ScaleRows pass, int bundles) {
  begin_kernel();
  float squares = 0, largest = 0;
  Bundle held;
  int last = -1;
#pragma unroll 1
  for (int number = threadIdx.x; number < bundles; last = number, number += blockDim.x) {
    held = gained_bundle(pass, number, squares);
#pragma unroll
    for (int i = 0; i < Bundle::kColumns; ++i) largest = fmaxf(largest, fabsf(held.values[i / 4][i % 4]));
  }
  if (pass.gain != nullptr) squares = across_row<0>(squares, 0.0F, Plus{});
  largest = across_row<1>(largest, 0.0F, Larger{});

  int exponent = 0;
  frexpf(fminf(fmaxf(largest, 0x1p-80F), 0x1p127F), &exponent);
  const float scale = ldexpf(1.0F, kTopExponent - exponent);
  if (threadIdx.x == 0) {
    const float norm = pass.gain != nullptr ? rsqrtf(squares / static_cast<float>(pass.columns) + pass.epsilon) : 1.0F;
    pass.factors[blockIdx.x] = norm / scale;
  }
#pragma unroll 1
  for (int number = last; number >= 0; number -= blockDim.x) {
    if (number < last) held = gained_bundle(pass, number, squares);
    store_bundle(pass, number, held, scale);
  }
}

__global__ void __launch_bounds__(kFinishThreads) finish_columns(FinishColumns pass) {
  begin_kernel();
  const int64_t first = int64_t{blockIdx.y} * kFinishThreads * kFinishItems + threadIdx.x;
  const int64_t source = blockIdx.x * pass.columns, destination = blockIdx.x * pass.width + pass.first_column;
  const float factor = pass.factors[blockIdx.x];
  float values[kFinishItems], seconds[kFinishItems], biases[kFinishItems], residuals[kFinishItems];
#pragma unroll
  for (int i = 0; i < kFinishItems; ++i) {
    const int64_t column = min(first + i * kFinishThreads, pass.columns - 1);
    values[i] = pass.products[source + column];
    seconds[i] = pass.gate != op::Activation::None ? pass.second_products[source + column] : 0;
    biases[i] = pass.bias != nullptr ? pass.bias[pass.first_column + column] : 0;
    residuals[i] = pass.residual != nullptr ? pass.residual[destination + column] : 0;
  }
#pragma unroll
  for (int i = 0; i < kFinishItems; ++i) {
    const int64_t column = first + i * kFinishThreads;
    float value = factor * values[i];
    if (pass.gate != op::Activation::None) value = gated(pass.gate, value, factor * seconds[i]);
    if (column < pass.columns) pass.result[destination + column] = value + biases[i] + residuals[i];
  }
}

}  // namespace

void ScaleRows::launch(CudaStream& stream) const {
  const auto bundles = static_cast<int>(ceil_div(columns, kTileColumns)) * Bundle::kEachTile;
  cuda::launch(stream, scale_rows, {dim3(tokens), dim3(std::min(round_up(bundles, kWarpSize), kMostScaleThreads))},
               *this, bundles);
}

void FinishColumns::launch(CudaStream& stream) const {
  cuda::launch(stream, finish_columns, {dim3(tokens, ceil_div(columns, kFinishThreads * kFinishItems)), kFinishThreads},
               *this);
}

}  // namespace hotgraph::cuda
