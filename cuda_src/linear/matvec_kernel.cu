// Linear for one token, in one launch. Bound by reading the weights.
//
// A block owns some groups of rows of one matrix, or of both under a gate, where half of its warps take each. Their
// tiles, in the order of memory, are cut into equal stretches, one for each warp. A warp streams packed tiles through a
// ring of its own in shared memory, which it fills before the kernel ahead has finished. Floats go straight to
// registers. Each block prepares x for itself, and the norm's factor is applied to the sums, so x is read only once.

#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/warp.cuh"
#include "linear/formats.cuh"
#include "linear/gate.cuh"
#include "linear/matvec.h"
#include "tensor_core/instructions.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kThreads = kMatvecWarps * kWarpSize;
/// What a warp asks L2 for before the wait: bytes beyond its ring. Prefetching floats measured slower.
constexpr int kPrefetchBytes = 4096;

constexpr int kLaneBytes = 16;
constexpr int kPiece = 8;

__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarpSize; }

/// Both must be multiples of 16. Older GPUs have no dependent launch, and so no idle time in which to prefetch.
__device__ __forceinline__ void prefetch_range([[maybe_unused]] const void* start, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  if (bytes > 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

/// For constants. It takes no room in L1, most of which is shared memory.
__device__ __forceinline__ uint4 read_once(const void* address) {
  uint4 bits;
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(address));
  return bits;
}

/// await_copies for a count that is not a constant.
template <int kMost = kMaxStages - 1>
__device__ __forceinline__ void await_all_but(int pending) {
  if constexpr (kMost > 0) {
    if (pending < kMost) return await_all_but<kMost - 1>(pending);
  }
  await_copies<kMost>();
}

/// A block's groups of one matrix. Warp w leaves its sums for group g in slot g + w, which no other pair can have.
struct Share {
  __device__ __forceinline__ Share(const MatvecPart& part, int warps) : tiles(part.tiles) {
    const int block = blockIdx.y - part.first_block;
    const int each = part.groups / part.blocks, extra = part.groups % part.blocks;
    first_group = block * each + min(block, extra);
    groups = each + (block < extra);
    warp_tiles = ceil_div(groups * tiles, warps);
  }

  __device__ __forceinline__ float total(const float* sums, int row) const {
    const int group = row / kGroupRows;
    float sum = 0;
    for (int warp = group * tiles / warp_tiles; warp * warp_tiles < (group + 1) * tiles; ++warp) {
      sum += sums[warp * kGroupRows + row];
    }
    return sum;
  }

  int tiles, first_group, groups, warp_tiles;
};

/// The tiles that a warp has still to take.
struct Stretch {
  __device__ __forceinline__ Stretch(const Share& share, int warp)
      : group(warp * share.warp_tiles / share.tiles),
        tile(warp * share.warp_tiles % share.tiles),
        left(min(share.warp_tiles, share.groups * share.tiles - warp * share.warp_tiles)) {}

  /// Moves on by a tile, and tells whether that was the warp's last of its group.
  __device__ __forceinline__ bool advance(int tiles) {
    --left;
    if (++tile < tiles) return left == 0;
    tile = 0;
    ++group;
    return true;
  }

  int group, tile, left;
};

/// Copies a warp's packed tiles into shared memory, ahead of their use.
class Ring {
 public:
  __device__ __forceinline__ Ring(const MatvecPart& part, const Share& share, const Stretch& stretch, std::byte* slots)
      : slots_(slots),
        source_(part.data + int64_t{share.first_group + stretch.group} * kGroupRows * part.row_stride +
                stretch.tile * part.tile_bytes),
        ahead_(stretch),
        tiles_(part.tiles),
        last_bytes_(kGroupRows * part.row_stride - (part.tiles - 1) * part.tile_bytes) {}

  __device__ __forceinline__ void start(const MatvecPart& part) {
    for (int stage = 0; stage < part.stages; ++stage) fill(stage, part.tile_bytes);
    // The last tile of a group may be short, so this counts no further than the stretch can reach.
    const int bytes_left = ahead_.left * (last_bytes_ < part.tile_bytes ? last_bytes_ : part.tile_bytes);
    if (lane_index() == 0) prefetch_range(source_, min(bytes_left, kPrefetchBytes));
  }

  __device__ __forceinline__ const std::byte* slot(int stage, int bytes) const { return slots_ + stage * bytes; }

  /// Commits even when no tile is left, so that the number of pending groups of copies never changes.
  __device__ __forceinline__ void fill(int stage, int bytes) {
    if (ahead_.left > 0) {
      const int own = lane_index() * kLaneBytes;
      const uint32_t destination = shared_address(slot(stage, bytes)) + own;
      for (int at = 0; at < bytes; at += kWarpSize * kLaneBytes) {
        if (at + own < bytes) copy_chunk(destination + at, source_ + own + at, true);
      }
      ahead_.advance(tiles_);
      source_ += ahead_.tile == 0 ? last_bytes_ : bytes;
    }
    commit_copies();
  }

 private:
  std::byte* slots_;
  const std::byte* source_;
  Stretch ahead_;
  int tiles_, last_bytes_;
};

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
__device__ __forceinline__ float prepare_x(const MatvecArguments& arguments, std::byte* shared) {
  const float* x = arguments.x + blockIdx.x * arguments.columns;
  const int padded = round_up(arguments.columns, kTileColumns);
  int column = threadIdx.x * kPiece;
  Piece next{}, gain{};
  if (arguments.constant_gain) gain.load(arguments, arguments.gain, column);
  wait_for_inputs();
  if (arguments.gain != nullptr && !arguments.constant_gain) gain.load(arguments, arguments.gain, column);
  next.load(arguments, x, column);

  float squares = 0;
  for (; column < padded; column += kThreads * kPiece) {
    Piece piece = next;
    if (arguments.gain != nullptr) {
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        squares = fmaf(piece.values[i], piece.values[i], squares);
        piece.values[i] *= gain.values[i];
      }
    }
    if (const int following = column + kThreads * kPiece; following < padded) {
      next.load(arguments, x, following);
      if (arguments.gain != nullptr) gain.load(arguments, arguments.gain, following);
    }
    if (arguments.floats_at >= 0) store_floats(shared + arguments.floats_at, DType::F32, column, piece.values);
    if (arguments.bytes_at >= 0) {
      quantize_piece(piece, column, shared + arguments.bytes_at,
                     reinterpret_cast<float2*>(shared + arguments.scales_at));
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
__device__ __forceinline__ void multiply_packed(const MatvecArguments& arguments, const MatvecPart& part,
                                                Stretch stretch, Ring& ring, const std::byte* shared, float* sums) {
  constexpr int kBytes = Layout<kFormat>::kTileBytes;
  const int row = lane_index() % kGroupRows, pair = lane_index() / kGroupRows;
  const auto* bytes = reinterpret_cast<const int4*>(shared + arguments.bytes_at);
  const auto* scales = reinterpret_cast<const float4*>(shared + arguments.scales_at);
  const int stages = part.stages, tiles = part.tiles;
  float sum = 0;
  for (int stage = 0; stretch.left > 0; stage = stage + 1 < stages ? stage + 1 : 0) {
    await_all_but(stages - 1);
    __syncwarp();
#pragma unroll
    for (int member = 0; member < 2; ++member) {
      const int index = stretch.tile * kTileRuns + 2 * pair + member;
      if (Layout<kFormat>::kColumns < kTileColumns && index * kRunColumns >= arguments.columns) break;
      const Run run = decode_run<kFormat>(ring.slot(stage, kBytes), row, pair, member);
      const float4 x = scales[index];
      const float dot = fmaf(run.scale[0], dot_half(run.words, bytes[2 * index]),
                             run.scale[1] * dot_half(run.words + 4, bytes[2 * index + 1]));
      sum += fmaf(dot, x.x, fmaf(run.offset[0], x.y, run.offset[1] * x.w));
    }
    __syncwarp();
    ring.fill(stage, kBytes);

    const int group = stretch.group;
    if (stretch.advance(tiles)) {
      sum += __shfl_xor_sync(kAllLanes, sum, kGroupRows);
      sum += __shfl_xor_sync(kAllLanes, sum, 2 * kGroupRows);
      if (pair == 0) sums[group * kGroupRows + row] = sum;
      sum = 0;
    }
  }
}

/// A tile of floats is one vector for each lane, in each row of a group. Rows past the end repeat the last one.
template <int kVector>
__device__ __forceinline__ void multiply_floats(const MatvecArguments& arguments, const MatvecPart& part, DType dtype,
                                                int first_group, Stretch stretch, const std::byte* shared,
                                                float* sums) {
  float row_sums[kGroupRows] = {};
  while (stretch.left > 0) {
    const int group = stretch.group;
    const int column = (stretch.tile * kWarpSize + lane_index()) * kVector;
    if (column < arguments.columns) {
      const int first_row = (first_group + group) * kGroupRows;
      const std::byte* start =
          part.data + int64_t{first_row} * part.row_stride + column * (dtype == DType::F32 ? 4 : 2);
      const auto address = [&](int row) { return start + min(row, part.rows - 1 - first_row) * part.row_stride; };
      [[maybe_unused]] uint4 loaded[kGroupRows];
      if constexpr (kVector > 1) {
#pragma unroll
        for (int row = 0; row < kGroupRows; ++row) loaded[row] = read_once(address(row));
        // Keeps the compiler from saving registers by delaying some of the loads.
        __syncwarp(__activemask());
      }
      float x[kVector];
      load_floats(shared + arguments.floats_at, DType::F32, column, x);
#pragma unroll
      for (int row = 0; row < kGroupRows; ++row) {
        float weights[kVector];
        load_floats(kVector > 1 ? static_cast<const void*>(&loaded[row]) : address(row), dtype, 0, weights);
#pragma unroll
        for (int i = 0; i < kVector; ++i) row_sums[row] = fmaf(weights[i], x[i], row_sums[row]);
      }
    }
    if (stretch.advance(part.tiles)) {
#pragma unroll
      for (int row = 0; row < kGroupRows; ++row) {
        const float sum = warp_sum(row_sums[row]);
        if (lane_index() == 0) sums[group * kGroupRows + row] = sum;
        row_sums[row] = 0;
      }
    }
  }
}

__global__ void __launch_bounds__(kThreads, 2) matvec(const __grid_constant__ MatvecArguments arguments) {
  extern __shared__ uint4 memory[];
  __shared__ float warp_squares[kMatvecWarps];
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
  const Share share(part, warps);
  const Stretch stretch(share, warp - side * warps);
  Ring ring(part, share, stretch, rings + warp * arguments.ring_bytes);
  if (part.format != Quant::None) ring.start(part);

  const float squares = warp_sum(prepare_x(arguments, shared));
  if (lane_index() == 0) warp_squares[warp] = squares;
  const int first_column = part.first_column + share.first_group * kGroupRows;
  const int rows = min(share.groups * kGroupRows, part.rows - share.first_group * kGroupRows);
  const int64_t first_result = int64_t{blockIdx.x} * arguments.width + first_column;
  const auto addend_of = [&](int row) {
    if (row >= rows) return float2{};
    return float2{arguments.bias != nullptr ? arguments.bias[first_column + row] : 0,
                  arguments.residual != nullptr ? arguments.residual[first_result + row] : 0};
  };
  float2 addend = addend_of(threadIdx.x);
  __syncthreads();

  auto* sums = reinterpret_cast<float*>(shared + arguments.sums_at);
  float* own_sums = sums + (side * share.groups + warp) * kGroupRows;
  if (part.format != Quant::None) {
    with_format(part.format, [&](auto format) {
      multiply_packed<decltype(format)::value>(arguments, part, stretch, ring, shared, own_sums);
    });
  } else if (part.vector == 1) {
    multiply_floats<1>(arguments, part, part.dtype, share.first_group, stretch, shared, own_sums);
  } else if (part.dtype == DType::F16) {
    multiply_floats<8>(arguments, part, DType::F16, share.first_group, stretch, shared, own_sums);
  } else if (part.dtype == DType::BF16) {
    multiply_floats<8>(arguments, part, DType::BF16, share.first_group, stretch, shared, own_sums);
  } else {
    multiply_floats<4>(arguments, part, DType::F32, share.first_group, stretch, shared, own_sums);
  }

  float factor = 1;
  if (arguments.gain != nullptr) {
    const float total = warp_sum(warp_squares[lane_index() % kMatvecWarps], kMatvecWarps);
    factor = rsqrtf(total / static_cast<float>(arguments.columns) + arguments.epsilon);
  }
  const Share first(arguments.parts[owner], warps), second(arguments.parts[owner + has_gate], warps);
  __syncthreads();
  for (int row = threadIdx.x; row < rows; row += kThreads) {
    float value = factor * first.total(sums, row);
    if (has_gate) {
      value = gated(arguments.gate, value, factor * second.total(sums + (first.groups + warps) * kGroupRows, row));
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
