// Linear for one token, in one launch. Bound by reading the weights.
//
// A block owns some groups of rows of one matrix, or of both under a gate, where half of its warps take each. Their
// tiles, in the order of memory, are cut into equal stretches, one for each warp. A warp streams its tiles through a
// ring of its own in shared memory, which it fills before the kernel ahead has finished. Each block prepares x for
// itself, and the norm's factor is applied to the sums, so x is read only once.

#include "kernels/dependent_launch.cuh"
#include "kernels/numbers.cuh"
#include "kernels/warp.cuh"
#include "linear/formats.cuh"
#include "linear/gate.cuh"
#include "linear/matvec_tiles.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kThreads = kMatvecWarps * kWarpSize;

constexpr int kPiece = 8;

/// Eight elements of x or of the gain, with zeros past the end.
struct Piece {
  __device__ __forceinline__ void load(const MatvecArguments& arguments, const float* source, int column) {
    if (arguments.vector_x && column < arguments.columns) return load_floats(source, DType::F32, column, values);
#pragma unroll
    for (int i = 0; i < kPiece; ++i) values[i] = column + i < arguments.columns ? source[column + i] : 0;
  }

  float values[kPiece];
};

/// Four lanes round a run of x to bytes. Each half of it gets its scale, and the sum of its rounded values.
__device__ __forceinline__ void quantize_piece(const Piece& piece, int column, std::byte* bytes, float2* scales) {
  // As integers, so that NaN is the largest and reaches the result.
  uint32_t largest = 0;
#pragma unroll
  for (const float value : piece.values) largest = max(largest, __float_as_uint(fabsf(value)));
  largest = warp_reduce(largest, [](uint32_t a, uint32_t b) { return max(a, b); }, kRunColumns / kPiece);
  const float scale = __uint_as_float(largest) * (1.0F / 127);
  const float inverse = scale > 1e-36F ? __fdividef(1.0F, scale) : 0;

  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const auto rounded = [&](int i) { return __float_as_uint(fmaf(piece.values[i], inverse, 0x1.8p23F)); };
  const auto word = [&](int i) {
    return __byte_perm(__byte_perm(rounded(i), rounded(i + 1), 0x40), __byte_perm(rounded(i + 2), rounded(i + 3), 0x40),
                       0x5410);
  };
  const int2 words{static_cast<int>(word(0)), static_cast<int>(word(4))};
  const int sum = warp_reduce(__dp4a(words.x, 0x01010101, __dp4a(words.y, 0x01010101, 0)), Plus{}, 2);
  *reinterpret_cast<int2*>(bytes + column) = words;
  if (column % (2 * kPiece) == 0) scales[column / (2 * kPiece)] = {scale, scale * static_cast<float>(sum)};
}

/// Waits for x, and puts x * gain into shared memory in the forms that the parts need. Gives the thread's sum of x^2.
/// A thread has kPieces loads in flight.
template <int kPieces, bool kNormed>
__device__ __forceinline__ float prepare_x(const MatvecArguments& arguments, std::byte* shared) {
  constexpr int kStride = kThreads * kPiece;
  const float* x = arguments.x + blockIdx.x * arguments.columns;
  const int padded = round_up(arguments.columns, kTileColumns);
  int first = threadIdx.x * kPiece;
  Piece pieces[kPieces], gains[kPieces];
  const auto load = [&](Piece(&into)[kPieces], const float* source) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      if (first + i * kStride < padded) into[i].load(arguments, source, first + i * kStride);
    }
  };
  bool has_gains = kNormed && arguments.constant_gain;
  if (has_gains) load(gains, arguments.gain);
  wait_for_inputs();

  float squares = 0;
#pragma unroll 1
  for (; first < padded; first += kPieces * kStride, has_gains = false) {
    load(pieces, x);
    if (kNormed && !has_gains) load(gains, arguments.gain);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int column = first + i * kStride;
      if (column >= padded) break;
      if constexpr (kNormed) {
#pragma unroll
        for (int j = 0; j < kPiece; ++j) {
          squares = fmaf(pieces[i].values[j], pieces[i].values[j], squares);
          pieces[i].values[j] *= gains[i].values[j];
        }
      }
      if (arguments.floats_at >= 0) store_floats(shared + arguments.floats_at, DType::F32, column, pieces[i].values);
      if (arguments.bytes_at >= 0) {
        quantize_piece(pieces[i], column, shared + arguments.bytes_at,
                       reinterpret_cast<float2*>(shared + arguments.scales_at));
      }
    }
  }
  return squares;
}

__device__ __forceinline__ float dot_half(const uint32_t* weights, int4 x) {
  int sum = __dp4a(static_cast<int>(weights[0]), x.x, 0);
  sum = __dp4a(static_cast<int>(weights[1]), x.y, sum);
  sum = __dp4a(static_cast<int>(weights[2]), x.z, sum);
  return static_cast<float>(__dp4a(static_cast<int>(weights[3]), x.w, sum));
}

/// `sums` is the warp's first slot.
template <Quant kFormat>
__device__ __forceinline__ void multiply_packed(const MatvecArguments& arguments, int tiles, Stretch stretch,
                                                TileRing& ring, const std::byte* shared, float* sums) {
  const int row = lane_index() % kGroupRows, pair = lane_index() / kGroupRows;
  const auto* bytes = reinterpret_cast<const int4*>(shared + arguments.bytes_at);
  const auto* scales = reinterpret_cast<const float4*>(shared + arguments.scales_at);
  float sum = 0;
  while (stretch.left > 0) {
    ring.take<Layout<kFormat>::kTileBytes>([&](const std::byte* tile) {
#pragma unroll
      for (int member = 0; member < 2; ++member) {
        const int index = stretch.tile * kTileRuns + 2 * pair + member;
        if (Layout<kFormat>::kColumns < kTileColumns && index * kRunColumns >= arguments.columns) break;
        const Run run = decode_run<kFormat>(tile, row, pair, member);
        const float4 x = scales[index];
        const float dot = fmaf(run.scale[0], dot_half(run.words, bytes[2 * index]),
                               run.scale[1] * dot_half(run.words + 4, bytes[2 * index + 1]));
        sum += fmaf(dot, x.x, fmaf(run.offset[0], x.y, run.offset[1] * x.w));
      }
    });
    const int group = stretch.line;
    if (stretch.advance(tiles)) {
      sum += __shfl_xor_sync(kAllLanes, sum, kGroupRows);
      sum += __shfl_xor_sync(kAllLanes, sum, 2 * kGroupRows);
      if (pair == 0) sums[group * kGroupRows + row] = sum;
      sum = 0;
    }
  }
}

/// dot_tile(stretch) gives a lane's share of the product of the next tile of floats.
template <class DotTile>
__device__ __forceinline__ void sum_rows(int tiles, Stretch stretch, float* sums, DotTile dot_tile) {
  float sum = 0;
  while (stretch.left > 0) {
    sum += dot_tile(stretch);
    const int row = stretch.line;
    if (stretch.advance(tiles)) {
      sum = warp_sum(sum);
      if (lane_index() == 0) sums[row] = sum;
      sum = 0;
    }
  }
}

template <DType kType>
__device__ __forceinline__ float dot_floats(TileRing& ring, int tile_number, const float* x, int columns) {
  constexpr int kColumns = kFloatTileBytes / (kType == DType::F32 ? 4 : 2);
  constexpr int kVector = 4;
  float sum = 0;
  ring.take<kFloatTileBytes>([&](const std::byte* tile) {
#pragma unroll
    for (int first = 0; first < kColumns; first += kWarpSize * kVector) {
      const int within = first + lane_index() * kVector;
      const int column = tile_number * kColumns + within;
      if (column >= columns) continue;
      float weights[kVector], values[kVector];
      load_floats(tile, kType, within, weights);
      load_floats(x, DType::F32, column, values);
#pragma unroll
      for (int i = 0; i < kVector; ++i) sum = fmaf(weights[i], values[i], sum);
    }
  });
  return sum;
}

/// For a tile that lies in global memory.
__device__ __forceinline__ float dot_in_place(const std::byte* tile, DType dtype, int tile_number, const float* x,
                                              int columns) {
  const int width = kFloatTileBytes / (dtype == DType::F32 ? 4 : 2);
  const int first = tile_number * width;
  float sum = 0;
#pragma unroll 4
  for (int i = lane_index(); i < min(width, columns - first); i += kWarpSize)
    sum = fmaf(load_float(tile, dtype, i), x[first + i], sum);
  return sum;
}

__global__ void __launch_bounds__(kThreads, 2) matvec(const __grid_constant__ MatvecArguments arguments) {
  extern __shared__ uint4 memory[];
  __shared__ float warp_squares[kMatvecWarps];
  __shared__ uint64_t barriers[kMatvecWarps][kMaxStages];
  launch_dependents();
  auto* rings = reinterpret_cast<std::byte*>(memory);
  std::byte* shared = rings + kMatvecWarps * arguments.ring_bytes;

  const bool has_gate = arguments.gate != op::Activation::None;
  int owner = 0;
  while (!has_gate && owner + 1 < arguments.part_count && blockIdx.y >= arguments.parts[owner + 1].first_block) ++owner;
  const int warps = has_gate ? kMatvecWarps / 2 : kMatvecWarps;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const int side = warp >= warps;
  const MatvecPart& part = arguments.parts[owner + side];
  const Share share(part);
  const Stretch stretch(part, share, warp - side * warps);
  TileRing ring(part, share, stretch, {rings + warp * arguments.ring_bytes, barriers[warp]});

  if (arguments.gain == nullptr) {
    prepare_x<4, false>(arguments, shared);
  } else {
    const float squares = warp_sum(prepare_x<1, true>(arguments, shared));
    if (lane_index() == 0) warp_squares[warp] = squares;
  }
  const int first_column = part.first_column + share.first_row;
  const int rows = share.rows;
  const int64_t first_result = int64_t{blockIdx.x} * arguments.width + first_column;
  const auto addend_of = [&](int row) {
    if (row >= rows) return float2{};
    return float2{arguments.bias != nullptr ? arguments.bias[first_column + row] : 0,
                  arguments.residual != nullptr ? arguments.residual[first_result + row] : 0};
  };
  float2 addend = addend_of(threadIdx.x);
  __syncthreads();

  auto* sums = reinterpret_cast<float*>(shared + arguments.sums_at);
  const int second_sums = (share.groups + warps) * kGroupRows;
  float* own_sums = sums + side * second_sums + ((warp - side * warps) << part.line_shift);
  const auto* x = reinterpret_cast<const float*>(shared + arguments.floats_at);
  if (part.format != Quant::None) {
    with_format(part.format, [&](auto format) {
      multiply_packed<decltype(format)::value>(arguments, part.tiles, stretch, ring, shared, own_sums);
    });
  } else if (part.stages == 0) {
    sum_rows(part.tiles, stretch, own_sums, [&](const Stretch& next) {
      return dot_in_place(next.address(part, share), part.dtype, next.tile, x, arguments.columns);
    });
  } else {
    with_stored_type<float>(part.dtype, [&](auto dtype) {
      sum_rows(part.tiles, stretch, own_sums, [&](const Stretch& next) {
        return dot_floats<decltype(dtype)::value>(ring, next.tile, x, arguments.columns);
      });
    });
  }

  float factor = 1;
  if (arguments.gain != nullptr && warp * kWarpSize < rows) {
    const float total = warp_sum(warp_squares[lane_index() % kMatvecWarps], kMatvecWarps);
    factor = rsqrtf(__fdividef(total, static_cast<float>(arguments.columns)) + arguments.epsilon);
  }
  __syncthreads();
  for (int row = threadIdx.x; row < rows; row += kThreads) {
    float value = factor * row_total(arguments.parts[owner], sums, row);
    if (has_gate) {
      value = gated(arguments.gate, value, factor * row_total(arguments.parts[1], sums + second_sums, row));
    }
    arguments.result[first_result + row] = value + addend.x + addend.y;
    addend = addend_of(row + kThreads);
  }
}

}  // namespace

void launch_matvec(CudaStream& stream, const LaunchShape& shape, const MatvecArguments& arguments) {
  launch(stream, matvec, shape, arguments);
}

}  // namespace hotgraph::cuda
