// Packs weights on the host, and unpacks them to float16 on the device. There a warp decodes one tile, and turns it in
// shared memory so that it stores 512 adjacent bytes at a time. Bound by those stores.

#include <algorithm>

#include "base/text.h"
#include "device/parts.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/warp.cuh"
#include "linear/formats.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kUnpackWarps = 4;
constexpr int kVector = 8;

/// The grid is [groups, tiles of a group / warps].
template <Quant kFormat>
__global__ void __launch_bounds__(kUnpackWarps* kWarpSize)
    unpack(const std::byte* source, int64_t rows, int columns, void* destination) {
  __shared__ uint4 turned[kUnpackWarps][kGroupRows][kWarpSize + 1];
  launch_dependents();
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int tile = blockIdx.y * kUnpackWarps + warp;
  const int64_t first_row = int64_t{blockIdx.x} * kGroupRows;
  using L = Layout<kFormat>;
  source += first_row * (columns / L::kColumns * L::kBytes) + tile * L::kTileBytes;

  const int pair = lane / kGroupRows;
  if (tile * kTileColumns + 2 * pair * kRunColumns < columns) {
#pragma unroll
    for (int member = 0; member < 2; ++member) {
      const Run run = decode_run<kFormat>(source, lane % kGroupRows, pair, member);
#pragma unroll
      for (int i = 0; i < kRunColumns / kVector; ++i) {
        float values[kVector];
        expand(run, i, values);
        store_floats(turned[warp][lane % kGroupRows], DType::F16, (2 * pair + member) * kRunColumns + i * kVector,
                     values);
      }
    }
  }
  __syncwarp();

  wait_for_inputs();
  const int column = tile * kTileColumns + lane * kVector;
#pragma unroll
  for (int row = 0; row < kGroupRows; ++row) {
    if (column >= columns || first_row + row >= rows) break;
    static_cast<uint4*>(destination)[((first_row + row) * columns + column) / kVector] = turned[warp][row][lane];
  }
}

}  // namespace

Weight::Weight(const Problem& problem, size_t index, Quant quant)
    : input(index),
      format(quant),
      dtype(problem.inputs[index].dtype),
      rows(problem.inputs[index].shape[0]),
      columns(columns_of(quant, problem.inputs[index].shape[1])),
      row_stride(problem.inputs[index].shape[1] * static_cast<int64_t>(size_of(dtype))),
      alignment(problem.inputs[index].alignment) {}

void Weight::request_packing(Kernel& kernel) const {
  if (!packed()) return;
  const size_t used = offset_of(round_up(rows, kGroupRows));
  // Kernels read whole tiles, even where a group ends inside one.
  const size_t slack = static_cast<size_t>(tile_bytes(format));
  auto write = [weight = *this, used](const HostTensor& source, size_t first, size_t end, std::byte* destination) {
    const auto row = [&](size_t at) { return std::min(static_cast<int64_t>(at) / weight.row_stride, weight.rows); };
    const HostTensor stored = rows_of(source, row(first), row(end)).dense();
    with_format(weight.format, [&](auto format) {
      pack_groups<decltype(format)::value>(stored.data, stored.shape[0], weight.row_stride, destination);
    });
    const size_t filled = std::clamp(used, first, end);
    std::memset(destination + (filled - first), 0, end - filled);
  };
  kernel.packings.push_back(
      {static_cast<int>(input), cat("strips ", info_of(format).name), used + slack, {}, write, offset_of(kGroupRows)});
}

std::vector<Weight> linear_weights(const Problem& problem) {
  const auto& formats = std::get<op::Linear>(problem.op).formats;
  std::vector<Weight> weights;
  for (size_t input = op::Linear::kFirstPart; optional_input(problem, input) != nullptr; ++input) {
    weights.emplace_back(problem, input, formats.at(weights.size()));
  }
  return weights;
}

bool has_float32_vectors(const Problem& problem) {
  const auto fits = [&](size_t index) {
    const Operand* vector = optional_input(problem, index);
    return vector == nullptr || vector->dtype == DType::F32;
  };
  return fits(op::Linear::kGain) && fits(op::Linear::kBias);
}

std::string format_names(const std::vector<Weight>& weights) {
  std::string names;
  for (const Weight& weight : weights) {
    names += cat(names.empty() ? "" : " ", weight.packed() ? info_of(weight.format).name : name_of(weight.dtype));
  }
  return names;
}

void unpack_rows(CudaStream& stream, const Weight& weight, const std::byte* source, int64_t rows, void* destination) {
  const LaunchShape shape{dim3(ceil_div(rows, kGroupRows), ceil_div(weight.columns, kUnpackWarps * kTileColumns)),
                          kUnpackWarps * kWarpSize};
  with_format(weight.format, [&](auto format) {
    launch(stream, unpack<decltype(format)::value>, shape, source, rows, static_cast<int>(weight.columns), destination);
  });
}

}  // namespace hotgraph::cuda
