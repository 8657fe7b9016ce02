// A product in FP8. Each row of both operands is scaled so that its largest magnitude becomes the largest E4M3 number,
// and is rounded: a constant when it is packed, and anything else by a pass into scratch memory. In that pass a block
// takes a row and reads it twice, the second time from cache, so memory bounds it.

#include <bit>
#include <cmath>
#include <cstring>

#include "hopper/gemm.h"
#include "hopper/select.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {
namespace {

constexpr float kLargest = 448;
/// Keeps the reciprocal of a scale finite.
constexpr float kLeastMagnitude = 1e-30F;
constexpr int kThreads = 256;
constexpr int kVector = 8;
/// With fewer rows, reading the weights sets the time and Hopper's tiles are too few to do that quickly.
constexpr int64_t kLeastRows = 128;

/// Rows of bytes, and after them a float32 scale for each.
struct Fp8Matrix {
  explicit Fp8Matrix(const Shape& shape)
      : rows(shape[0]),
        columns(shape[1]),
        pitch(round_up(columns, 16)),
        scales(round_up(static_cast<size_t>(rows * pitch), kAlignment)) {}

  size_t bytes() const { return round_up(scales + rows * sizeof(float), kAlignment); }
  Operand operand() const { return {{DType::U8, {rows, columns}}, {pitch, 1}, kAlignment, true}; }
  HopperGemm::Matrix at(const std::byte* data) const { return {data, reinterpret_cast<const float*>(data + scales)}; }

  int64_t rows, columns, pitch;
  size_t scales;
};

__global__ void __launch_bounds__(kThreads)
    round_rows(const uint16_t* source, DType dtype, int64_t stride, std::byte* destination, Fp8Matrix matrix) {
  __shared__ float warps[kThreads / kWarpSize];
  begin_kernel();
  const auto for_each_vector = [&](auto visit) {
#pragma unroll 4
    for (int column = threadIdx.x * kVector; column < matrix.columns; column += kThreads * kVector) {
      float values[kVector];
      load_floats(source, dtype, blockIdx.x * stride + column, values);
      visit(column, values);
    }
  };

  float largest = kLeastMagnitude;
  for_each_vector([&](int, const float (&values)[kVector]) {
    for (const float value : values) largest = fmaxf(largest, fabsf(value));
  });
  warps[threadIdx.x / kWarpSize] = warp_max(largest);
  __syncthreads();
  for (const float other : warps) largest = fmaxf(largest, other);
  if (threadIdx.x == 0) reinterpret_cast<float*>(destination + matrix.scales)[blockIdx.x] = largest / kLargest;

  const float factor = kLargest / largest;
  for_each_vector([&](int column, const float (&values)[kVector]) {
    Vector<uint16_t, kVector / 2> pairs;
#pragma unroll
    for (int i = 0; i < kVector / 2; ++i) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
          : "=h"(pairs.values[i])
          : "f"(values[2 * i + 1] * factor), "f"(values[2 * i] * factor));
    }
    *reinterpret_cast<decltype(pairs)*>(destination + blockIdx.x * matrix.pitch + column) = pairs;
  });
}

/// To the nearest, with ties to even, for a NaN or a magnitude of at most kLargest.
uint8_t to_e4m3(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const uint32_t normal = ((magnitude + 0x7FFFF + (magnitude >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  // Adding 2^14 leaves a count of the subnormals' spacing, 2^-9, in the lowest bits.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::abs(value) + 0x1p14F) & 0xF;
  return (bits >> 24 & 0x80) | (std::abs(value) < 0x1p-6F ? subnormal : std::min(normal, 0x7FU));
}

Packing pack_fp8_weight(const Fp8Matrix& matrix) {
  const auto write = [matrix](HostTensor weight, std::byte* destination) {
    weight.shape = weight.shape.permuted({1, 0});
    weight.strides = weight.strides.permuted({1, 0});
    weight = weight.converted(DType::F32);
    std::memset(destination, 0, matrix.bytes());
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const std::span<const float> values(weight.as<float>() + row * matrix.columns, matrix.columns);
      float largest = kLeastMagnitude;
      for (const float value : values) largest = std::max(largest, std::abs(value));
      reinterpret_cast<float*>(destination + matrix.scales)[row] = largest / kLargest;
      std::ranges::transform(values, reinterpret_cast<uint8_t*>(destination + row * matrix.pitch),
                             [factor = kLargest / largest](float value) { return to_e4m3(value * factor); });
    }
  };
  return {op::kWeight, "rows fp8", matrix.bytes(), write};
}

bool has_vectors(const Operand& rows) {
  return rows.strides[1] == 1 && rows.shape[1] % kVector == 0 && rows.strides[0] % kVector == 0 &&
         aligned_for(rows, kVector);
}

HopperGemm::Matrix rounded(CudaStream& stream, const Operand& rows, Address source, std::byte* scratch) {
  const Fp8Matrix matrix(rows.shape);
  launch(stream, round_rows, {static_cast<unsigned>(matrix.rows), kThreads}, source.as<const uint16_t>(), rows.dtype,
         rows.strides[0], scratch, matrix);
  return matrix.at(scratch);
}

Selection accept_rounding(const HopperGemm& gemm, const Operand& a, const Operand& b) {
  const Fp8Matrix narrow_a(a.shape);
  const Fp8Matrix narrow_b(b.shape);
  Selection selection = accept(gemm.name(), [=](CudaStream& stream, const Arguments& given) {
    auto* scratch = given.scratch.as<std::byte>();
    const Address weights = given.inputs[op::kWeight];
    gemm.launch(
        stream, rounded(stream, a, given.inputs[op::kData], scratch),
        b.constant ? narrow_b.at(weights.as<std::byte>()) : rounded(stream, b, weights, scratch + narrow_a.bytes()),
        given);
  });
  selection.kernel->scratch_bytes = narrow_a.bytes() + (b.constant ? 0 : narrow_b.bytes());
  if (b.constant) selection.kernel->packings.push_back(pack_fp8_weight(narrow_b));
  return selection;
}

}  // namespace

void offer_fp8_matmul(const Context& context, const Problem& problem, Offers& offers, const ColumnFactors& factors) {
  const auto* product = std::get_if<op::MatMul>(&problem.op);
  const Operand& weight = problem.inputs[op::kWeight];
  if (product == nullptr || !context.hopper || !is_half(weight.dtype) || weight.rank() != 2) return;
  const bool in_graph =
      problem.precision == Precision::FP8 && weight.constant && problem.result.count() >= kLeastRows * weight.shape[-1];
  if (!in_graph && !product->fp8) return;

  const Operand a = rows_of_data(problem);
  const Operand b = rows_of_weight(problem);
  auto gemm = HopperGemm::of_matrices(problem, Fp8Matrix(a.shape).operand(), Fp8Matrix(b.shape).operand());
  if (!gemm || !has_vectors(a) || !has_vectors(b)) return;
  gemm->use_factors(factors);
  for (const HopperConfig& config : gemm->configs(context)) {
    offers.push_back(
        {config.nanoseconds, [=, &context] { return accept_rounding(gemm->configured(context, config), a, b); }});
  }
}

}  // namespace hotgraph::cuda
