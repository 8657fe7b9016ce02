// A block takes one row, or a part of one. Both passes are bound by L2.

#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/rows.cuh"
#include "linear/gate.cuh"
#include "linear/passes.h"

namespace hotgraph::cuda {
namespace {

constexpr int kScaleThreads = 512;
constexpr int kFinishThreads = 256, kFinishItems = 4;
/// A row's largest element ends up below 2 to this power.
constexpr int kTopExponent = 14;

__global__ void __launch_bounds__(kScaleThreads) scale_rows(ScaleRows pass) {
  begin_kernel();
  const int64_t start = blockIdx.x * pass.columns;
  const auto gain = [&](int64_t column) { return pass.gain != nullptr ? pass.gain[column] : 1.0F; };
  float squares = 0, largest = 0;
#pragma unroll 8
  for (int64_t column = threadIdx.x; column < pass.columns; column += kScaleThreads) {
    const float value = pass.x[start + column];
    squares = fmaf(value, value, squares);
    largest = fmaxf(largest, fabsf(value * gain(column)));
  }
  squares = across_row<0>(squares, 0.0F, Plus{});
  largest = across_row<1>(largest, 0.0F, Larger{});

  int exponent = 0;
  frexpf(fminf(fmaxf(largest, 0x1p-80F), 0x1p127F), &exponent);
  const float scale = ldexpf(1.0F, kTopExponent - exponent);
  if (threadIdx.x == 0) {
    const float norm = pass.gain != nullptr ? rsqrtf(squares / static_cast<float>(pass.columns) + pass.epsilon) : 1.0F;
    pass.factors[blockIdx.x] = norm / scale;
  }
  // Several loads come before the first store, which the compiler must assume could change them.
  constexpr int kBatch = 4;
  for (int64_t first = threadIdx.x; first < pass.columns; first += kBatch * kScaleThreads) {
    float values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t column = min(first + i * kScaleThreads, pass.columns - 1);
      values[i] = pass.x[start + column] * gain(column) * scale;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t column = first + i * kScaleThreads;
      if (column < pass.columns) store_float(pass.scaled, pass.dtype, start + column, values[i]);
    }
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
  cuda::launch(stream, scale_rows, {dim3(tokens), kScaleThreads}, *this);
}

void FinishColumns::launch(CudaStream& stream) const {
  cuda::launch(stream, finish_columns, {dim3(tokens, ceil_div(columns, kFinishThreads * kFinishItems)), kFinishThreads},
               *this);
}

}  // namespace hotgraph::cuda
