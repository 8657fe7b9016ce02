// Linear for many rows, with block-format weights that never reach memory as floats. The product is transposed: warps
// decode weights into the registers from which wgmma takes its first operand, and the tokens are its second. Under a
// gate, a warp has one group of each matrix. Blocks stay resident, in pairs that fetch half of the tokens each for
// both. Bound by the tensor cores, or with few tokens by decoding.

#include "hopper/packed_linear.h"
#include "hopper/pipeline.cuh"
#include "hopper/wgmma.cuh"
#include "kernels/dependent_launch.cuh"
#include "linear/formats.cuh"
#include "linear/gate.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kWarps = kPackedGroups / 2;
constexpr int kStepColumns = kSwizzleBytes / 2;
constexpr int kStepProducts = kSwizzleBytes / kProductBytes;

using Fragments = uint32_t[kStepProducts][4];

/// A Run in float16. Levels count from the middle one, so that the rounding of a large offset cannot swamp a small
/// weight. A level plus 128 becomes a float inside the fraction of 2^10.
class HalfRun {
 public:
  template <int kMiddle>
  __device__ __forceinline__ void assign(const Run& run) {
#pragma unroll
    for (int i = 0; i < 2 * kStepProducts; ++i) {
      words_[i] = kMiddle == 0 ? run.words[i] ^ 0x80808080 : run.words[i] + (128 - kMiddle) * decoders::kEachByte;
    }
    scales_ = __floats2half2_rn(run.scale[0], run.scale[1]);
    offsets_ =
        __floats2half2_rn(fmaf(kMiddle, run.scale[0], run.offset[0]), fmaf(kMiddle, run.scale[1], run.offset[1]));
  }

  /// Makes one half of it one row of a step's fragments.
  __device__ __forceinline__ void expand(int half, Fragments& fragments, int row) const {
    const auto own = [&](__half2 both) { return half == 0 ? __low2half2(both) : __high2half2(both); };
#pragma unroll
    for (int i = 0; i < 2 * kStepProducts; ++i) {
      const uint32_t bits = __byte_perm(words_[kStepProducts * half + i / 2], 0x64646464, i % 2 == 0 ? 0x4140 : 0x4342);
      const __half2 level = __hsub2(reinterpret_cast<const __half2&>(bits), __float2half2_rn(1024 + 128));
      reinterpret_cast<__half2&>(fragments[i / 2][i % 2 * 2 + row]) = __hfma2(level, own(scales_), own(offsets_));
    }
  }

 private:
  uint32_t words_[2 * kStepProducts] = {};
  __half2 scales_{}, offsets_{};
};

/// Shared memory holds the stages of tokens, those of weights, and the barriers.
template <int kTokens>
class PackedBlock {
  static constexpr int kStageBytes = kTokens * kSwizzleBytes;
  using Sums = float[kTokens / 2];
  using Stages = Ring<FastDivisor>;

 public:
  __device__ __forceinline__ PackedBlock(const PackedLinearArguments& a, std::byte* shared)
      : a_(a),
        shared_(shared),
        tokens_(shared_address(slot({a.weight_stages.value}, 0)), a.token_stages),
        weights_(shared_address(slot({a.weight_stages.value}, 0)) + kMostTokenStages * Stages::kBytesPerStage,
                 a.weight_stages) {}

  /// By every thread.
  __device__ __forceinline__ void initialise(int warp) const {
    if (warp == 0) tokens_.initialise(1, 2 * kWarps);
    if (warp == 1) weights_.initialise(kPackedGroups, kWarps * 32);
    if (warp == 2 && lane_index() == 0) prefetch_map(a_.x);
    __syncthreads();
    cluster_arrive_relaxed();
    cluster_wait();
  }

  __device__ __forceinline__ void load_tokens() const {
    const int own = blockIdx.x % 2 * (kTokens / 2);
    RingPlace at;
    wait_for_inputs();
    for (int number = blockIdx.x; number < a_.tiles; number += gridDim.x) {
      const int first = tile(number).first_token + own;
#pragma unroll 1
      for (int column = 0; column < a_.depth * kTileColumns; column += kStepColumns, at = tokens_.after(at)) {
        const uint32_t destination = shared_address(shared_) + at.stage * kStageBytes + own * kSwizzleBytes;
        BoxCopy{destination, &a_.x, tokens_.begin_filling(at, kStageBytes)}.box_for_pair(column, 0, first);
      }
    }
    tokens_.await_all_free(at);
  }

  /// By one lane for each group. Groups beyond a matrix repeat its last.
  __device__ __forceinline__ void load_weights(int nth) const {
    RingPlace at;
    for (int number = blockIdx.x; number < a_.tiles; number += gridDim.x) {
      const Tile own = tile(number);
      const PackedPart& part = a_.parts[gated_pair() ? nth % 2 : own.part];
      const int group = min(own.first_group + (gated_pair() ? nth / 2 : nth), (part.rows - 1) / kGroupRows);
      const std::byte* source = part.data + int64_t{group} * part.group_bytes;
#pragma unroll 1
      for (int i = 0; i < a_.depth; ++i, source += part.tile_bytes, at = weights_.after(at)) {
        weights_.begin_filling(at, part.tile_bytes).copy(shared_address(slot(at, nth)), source, part.tile_bytes);
      }
    }
  }

  __device__ __forceinline__ void take_tiles(int warp) {
    wait_for_inputs();
    for (int number = blockIdx.x; number < a_.tiles; number += gridDim.x) {
      const Tile own = tile(number);
      Sums sums;
      multiply(sums, a_.parts[own.part].format, warp);
      write(sums, own, warp);
    }
  }

 private:
  struct Tile {
    int part, first_group, first_token;
  };

  __device__ __forceinline__ bool gated_pair() const { return a_.gate != op::Activation::None; }
  __device__ __forceinline__ std::byte* slot(RingPlace at, int nth) const {
    return shared_ + a_.token_stages.value * kStageBytes + (at.stage * kPackedGroups + nth) * a_.slot_bytes;
  }

  /// Pairs run through the tokens first, so that weights come from memory once.
  __device__ __forceinline__ Tile tile(int number) const {
    uint32_t pair = number / 2;
    const int first_token = peel(pair, a_.token_tiles) * kTokens;
    const int down = 2 * pair + number % 2;
    int part = 0;
    while (part + 1 < a_.part_count && down >= a_.parts[part + 1].first_tile) ++part;
    return {part, (down - a_.parts[part].first_tile) * (gated_pair() ? kWarps : kPackedGroups), first_token};
  }

  /// The lane's pair of runs, in each of the warp's groups.
  __device__ __forceinline__ void decode(HalfRun (&runs)[2][2], Quant format, int warp) {
    weights_.await_filled(weights_at_);
    with_format(format, [&](auto constant) {
      constexpr Quant kFormat = decltype(constant)::value;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const std::byte* tile = slot(weights_at_, 2 * warp + i / 2);
        runs[i % 2][i / 2].template assign<middle_level(kFormat)>(
            decode_run<kFormat>(tile, lane_index() / 4, lane_index() % 4, i % 2));
      }
    });
    weights_.release_by_lanes(weights_at_);
    weights_at_ = weights_.after(weights_at_);
  }

  /// A step's fragments are made while the step before is multiplied. The formats share this loop, since the assembler
  /// serializes products whose sums come from several.
  __device__ __forceinline__ void multiply(Sums& sums, Quant format, int warp) {
    const uint64_t first = describe_rows(shared_address(shared_));
    Fragments fragments[2];
    RingPlace before;
#pragma unroll 1
    for (int i = 0; i < a_.depth; ++i) {
      HalfRun runs[2][2];
      decode(runs, format, warp);
#pragma unroll
      for (int step = 0; step < kTileColumns / kStepColumns;
           ++step, before = tokens_at_, tokens_at_ = tokens_.after(tokens_at_)) {
        Fragments& own = fragments[step % 2];
#pragma unroll
        for (int row = 0; row < 2; ++row) runs[step / 2][row].expand(step % 2, own, row);
        pin(own);
        tokens_.await_filled(tokens_at_);
        begin_products();
#pragma unroll
        for (int j = 0; j < kStepProducts; ++j) {
          multiply_held<Element::F16>(sums, own[j], advanced(first, tokens_at_.stage * kStageBytes + j * kProductBytes),
                                      step + j > 0 ? 1 : i);
        }
        commit_products();
        await_products<1>();
        tokens_.release(before, true, step + i > 0);
      }
    }
    await_products<0>();
    pin(sums);
    tokens_.release(before, true);
  }

  /// A lane has two columns of the result, and of each eight tokens two. Loads come in batches, since the compiler must
  /// assume that a store could change them.
  __device__ __forceinline__ void write(const Sums& sums, const Tile& own, int warp) const {
    constexpr int kBatch = 16;
    const PackedPart& part = a_.parts[own.part];
    const int row = (own.first_group + (gated_pair() ? warp : 2 * warp)) * kGroupRows + lane_index() / 4;
    const bool present[2] = {row < part.rows, !gated_pair() && row + kGroupRows < part.rows};
    const int column = part.first_column + row;
    float bias[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) bias[i] = a_.bias != nullptr && present[i] ? a_.bias[column + i * kGroupRows] : 0;

#pragma unroll 1
    for (int batch = 0; batch < kTokens / (4 * kBatch); ++batch) {
      const int first = own.first_token + batch * 4 * kBatch + lane_index() % 4 * 2;
      const auto token = [&](int i) { return first + i / 4 * 8 + i % 2; };
      const auto inside = [&](int i) { return present[i / 2 % 2] && token(i) < a_.tokens; };
      const auto index = [&](int i) { return token(i) * a_.width + column + i / 2 % 2 * kGroupRows; };
      float values[2 * kBatch], residuals[2 * kBatch] = {};
      if (a_.residual != nullptr) {
#pragma unroll
        for (int i = 0; i < 2 * kBatch; ++i) residuals[i] = inside(i) ? a_.residual[index(i)] : 0;
      }
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) {
        if (i / (2 * kBatch) == batch) values[i % (2 * kBatch)] = sums[i];
      }
#pragma unroll
      for (int i = 0; i < 2 * kBatch; ++i) values[i] *= a_.factors[min(token(i), a_.tokens - 1)];
      if (gated_pair()) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int at = i / 2 * 4 + i % 2;
          values[at] = gated(a_.gate, values[at], values[at + 2]);
        }
      }
#pragma unroll
      for (int i = 0; i < 2 * kBatch; ++i) {
        if (inside(i)) a_.result[index(i)] = values[i] + bias[i / 2 % 2] + residuals[i];
      }
    }
  }

  const PackedLinearArguments& a_;
  std::byte* shared_;
  Stages tokens_, weights_;
  RingPlace tokens_at_, weights_at_;
};

template <int kTokens>
__global__ void __launch_bounds__(kPackedThreads, 1) packed_linear(const __grid_constant__ PackedLinearArguments a) {
  extern __shared__ __align__(1024) std::byte swizzled[];
  launch_dependents();
  PackedBlock<kTokens> block(a, swizzled);
  const int warp = warp_index();
  block.initialise(warp);
  if (warp >= kWarps) {
    give_up_registers();
    if (warp == kWarps && elected()) block.load_tokens();
    if (warp == kWarps + 1 && lane_index() < kPackedGroups) block.load_weights(lane_index());
  } else {
    take_registers();
    block.take_tiles(warp);
  }
}

}  // namespace

PackedLinearFunction packed_linear_function(size_t tile) {
  return std::array{packed_linear<kPackedTokens[0]>, packed_linear<kPackedTokens[1]>, packed_linear<kPackedTokens[2]>}
      .at(tile);
}

}  // namespace hotgraph::cuda
