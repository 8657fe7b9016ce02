// CachedAttention for one token and a 16-bit cache, with the norms, the rotation and the cache write in the same
// launch.
//
// The query heads of a group are the 16 rows of the tensor cores, so they share each read of the cache. The keys are
// dealt in tiles to the group's blocks, its splits, and within a tile to a block's warps. Splits that get no tile read
// none. The rest merge their sums in a fixed order: in the shared memory of a cluster, or in a second launch where
// clusters would leave most of the GPU idle.
//
// Memory bounds a long context. A short one is bound by two dependent reads: the position, then the cache.

#include <bit>

#include "base/text.h"
#include "decoding/cached_attention.cuh"
#include "decoding/select.h"
#include "host/check.h"
#include "kernels/dependent_launch.cuh"
#include "tensor_core/flash_pieces.cuh"

namespace hotgraph::cuda {
namespace {

template <int kHeadSize>
using DecodeTile = FlashTile<kHeadSize, 1, 4, 16>;

/// The shared memory that a block spends on tiles in flight.
constexpr int kStagingBytes = 80 << 10;
constexpr int kMaxStages = 4;
constexpr int kBlocksPerMultiprocessor = 1;
constexpr int kMaxClusterSplits = 16;
/// A second launch costs about as long as one block takes to read this much.
constexpr int64_t kSecondLaunchBytes = 128 << 10;
/// So many of the first keys are brought to L2 while the kernel ahead still runs.
constexpr int kPrefetchedKeys = 256;

/// Shared memory starts with a row for each of the new token's heads, and the stages follow.
enum NewRow : int { kKeyRow, kValueRow, kFirstQueryRow, kNewRows = kFirstQueryRow + 16 };

struct Splits {
  int count;
  int stages;
  float* partials;  ///< [heads, count, merge pitch] for a second launch, or null in a cluster.
};

/// Block (x, y, z) is split x of the y-th 16 query heads of group z.
struct Share {
  __device__ __forceinline__ explicit Share(const CachedOperands& a)
      : split(blockIdx.x),
        group(blockIdx.z),
        first_head(group * a.heads_per_group + 16 * blockIdx.y),
        heads(min(16, (group + 1) * a.heads_per_group - first_head)) {}

  int split, group, first_head, heads;
};

template <class Tile>
__device__ __forceinline__ int busy_splits(const CachedOperands& a, const Splits& splits, int place) {
  return min(splits.count, (place - a.oldest_key(place)) / Tile::kKeys + 1);
}

__device__ __forceinline__ void prefetch_range(const void* start, int bytes) {
  constexpr int kStep = 64;
  if (start == nullptr) return;
#pragma unroll 1
  for (int offset = threadIdx.x * kStep; offset < bytes; offset += blockDim.x * kStep)
    prefetch_to_l2(static_cast<const std::byte*>(start) + offset);
}

/// A prefetch gives no value, and L2 is coherent, so this may come before the wait for inputs.
template <class Tile>
__device__ __forceinline__ void prefetch(const CachedOperands& a, const Share& share) {
  const int first_key = share.split * Tile::kKeys;
  if (first_key >= kPrefetchedKeys) return;
  const auto* cache = static_cast<const uint16_t*>(a.cache);
  const int bytes = min(Tile::kKeys, a.capacity - first_key) * a.head_size * sizeof(uint16_t);
  prefetch_range(cache + a.key_offset(share.group, first_key), bytes);
  prefetch_range(cache + a.value_offset(share.group, first_key), bytes);
  prefetch_range(a.frequencies, a.rotated_pairs * sizeof(float));
  prefetch_range(a.query_gain, a.head_size * sizeof(float));
  prefetch_range(a.key_gain, a.head_size * sizeof(float));
}

/// The new token's heads, on their way from the inputs to shared memory. The warps take the rows in turn.
template <class Tile>
class NewToken {
 public:
  __device__ __forceinline__ NewToken(const CachedOperands& a, const Share& share) : a_(a), share_(share), rotator_(a) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held_[i] = rotator_.load(source(row_of(i)));
  }

  /// Query rows that have no head keep whatever bits they had, which reach only their own, unused, sums.
  __device__ __forceinline__ void finish(std::byte* rows, DType dtype, int place) {
    rotator_.turn_to(place);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int row = row_of(i);
      if (row >= kFirstQueryRow + share_.heads) break;
      if (row != kValueRow) rotator_.apply(held_[i], row != kKeyRow);
      rotator_.store(held_[i], rows + row * Tile::kRowBytes, dtype, 0, Tile::kHeadSize);
      // No block reads this place of the cache.
      if (i == 0 && row < kFirstQueryRow && share_.split == 0 && blockIdx.y == 0) {
        const int64_t offset =
            row == kKeyRow ? a_.key_offset(share_.group, place) : a_.value_offset(share_.group, place);
        rotator_.store(held_[i], a_.cache, dtype, offset, a_.head_size);
      }
    }
  }

 private:
  static_assert(Tile::kKeyWarps >= kFirstQueryRow);
  static constexpr int kHeld = ceil_div(int{kNewRows}, Tile::kKeyWarps);

  static __device__ __forceinline__ int row_of(int i) { return threadIdx.x / kWarpSize + i * Tile::kKeyWarps; }

  __device__ __forceinline__ const float* source(int row) const {
    if (row < kFirstQueryRow) return (row == kKeyRow ? a_.k : a_.v) + share_.group * a_.head_size;
    const int head = row - kFirstQueryRow;
    return head < share_.heads ? a_.q + (share_.first_head + head) * a_.head_size : nullptr;
  }

  const CachedOperands& a_;
  const Share& share_;
  HeadRotator<Tile::kHeadSize> rotator_;
  typename HeadRotator<Tile::kHeadSize>::Head held_[kHeld];
};

template <int kStages = kMaxStages>
__device__ __forceinline__ void await_oldest_stage(int stages) {
  if (stages == kStages) {
    await_copies<kStages - 1>();
  } else if constexpr (kStages > 1) {
    await_oldest_stage<kStages - 1>(stages);
  }
}

/// Copies the new key and value into a row of a stage.
template <class Tile>
__device__ __forceinline__ void insert_new_token(const std::byte* rows, std::byte* stage, int row) {
  constexpr int kChunks = Tile::kHeadSize / 8;
  static_assert(2 * kChunks <= Tile::kThreads);
  const int half = threadIdx.x / kChunks;
  const int offset = threadIdx.x % kChunks * kChunkBytes;
  if (half <= kValueRow) {
    *reinterpret_cast<uint4*>(stage + half * (Tile::kStageBytes / 2) + row * Tile::kRowBytes + offset) =
        *reinterpret_cast<const uint4*>(rows + half * Tile::kRowBytes + offset);
  }
}

/// Takes this split's tiles, of which there is at least one, and leaves each warp's sums at the start of `shared`.
template <class Tile, Math kMath>
__device__ __forceinline__ void attend(const CachedOperands& a, const Splits& splits, const Share& share,
                                       NewToken<Tile>& token, int place, std::byte* shared) {
  const int warp = threadIdx.x / kWarpSize;
  const auto* keys = static_cast<const uint16_t*>(a.cache) + a.key_offset(share.group, 0);
  const auto* values = static_cast<const uint16_t*>(a.cache) + a.value_offset(share.group, 0);
  const auto stage_at = [&](int stage) { return shared + kNewRows * Tile::kRowBytes + stage * Tile::kStageBytes; };
  // Rows from `place` on have not been written, and arrive as zeros.
  const auto load_tile = [&](int stage, int first_key) {
    if (first_key <= place) {
      const uint32_t rows = shared_address(stage_at(stage));
      load_rows<Tile, Tile::kKeys>(rows, keys, a.head_size, first_key, place, a.head_size);
      load_rows<Tile, Tile::kKeys>(rows + Tile::kStageBytes / 2, values, a.head_size, first_key, place, a.head_size);
    }
    commit_copies();
  };
  const int begin_key = a.oldest_key(place) + share.split * Tile::kKeys;
  const int step = splits.count * Tile::kKeys;
#pragma unroll 1
  for (int stage = 0; stage < splits.stages; ++stage) load_tile(stage, begin_key + stage * step);

  Queries<Tile, kMath> queries;
  token.finish(shared, queries.kType, place);
  __syncthreads();
  queries.load(shared_address(shared + kFirstQueryRow * Tile::kRowBytes));

  int stage = 0;
#pragma unroll 1
  for (int first_key = begin_key; first_key <= place; first_key += step) {
    await_oldest_stage(splits.stages);
    __syncthreads();
    if (place < first_key + Tile::kKeys) {
      insert_new_token<Tile>(shared, stage_at(stage), place - first_key);
      __syncthreads();
    }
    const int warp_key = first_key + warp * Tile::kWarpKeys;
    if (warp_key <= place) {
      const uint32_t rows = shared_address(stage_at(stage)) + warp * Tile::kWarpKeys * Tile::kRowBytes;
      float scores[Tile::kWarpKeys / 8][4] = {};
      queries.score(rows, scores);
      for_each_score(scores, 0, warp_key, [&](float& score, int, int key) {
        score = key <= place ? score * a.attributes.scale : -INFINITY;
      });
      queries.weigh(scores);
      queries.accumulate(rows + Tile::kStageBytes / 2, scores);
    }
    __syncthreads();
    load_tile(stage, first_key + splits.stages * step);
    stage = stage + 1 < splits.stages ? stage + 1 : 0;
  }
  queries.publish(reinterpret_cast<float*>(shared) + warp * Tile::kQueries * Tile::kMergePitch);
  __syncthreads();
}

/// Merges two or more splits into `heads` rows of the result. The blocks along x share the work, and neighbouring lanes
/// read different splits, so that a cluster's reads take one round trip.
template <class Tile, class RowOf>
__device__ __forceinline__ void merge_splits(const CachedOperands& a, int first_head, int heads, int busy,
                                             RowOf row_of) {
  using Sums = PartialSums<Tile::kHeadSize>;
  constexpr int kChunks = Tile::kHeadSize / 4;
  static_assert(2 * kChunks % kWarpSize == 0, "whole warps must enter the loop");
  const int lane_bits = min(5, 32 - __clz(busy - 1));
  const int lanes = 1 << lane_bits;
#pragma unroll 1
  for (int item = blockIdx.x * Tile::kThreads + threadIdx.x; item < heads * kChunks * lanes;
       item += gridDim.x * Tile::kThreads) {
    const int lane = item & (lanes - 1);
    const int head = (item >> lane_bits) / kChunks;
    const int column = (item >> lane_bits) % kChunks * 4;
    Sums merged;
#pragma unroll 1
    for (int split = lane; split < busy; split += lanes) merged.absorb(Sums::read(row_of(head, split), column));
    merged.raise_to(warp_max(merged.largest, lanes));
    merged.total = warp_sum(merged.total, lanes);
#pragma unroll
    for (float& sum : merged.sums) sum = warp_sum(sum, lanes);
    if (lane == 0 && column < a.head_size)
      merged.store_mean(a.result, DType::F32, (first_head + head) * a.head_size + column);
  }
}

template <class Tile>
__device__ __forceinline__ float* partial_row(const Splits& splits, int head, int split) {
  return splits.partials + (int64_t{head} * splits.count + split) * Tile::kMergePitch;
}

template <class Tile, Math kMath>
__global__ void __launch_bounds__(Tile::kThreads)
    decode_attention(const __grid_constant__ CachedOperands a, const Splits splits) {
  extern __shared__ __align__(128) std::byte shared[];
  launch_dependents();
  const Share share(a);
  prefetch<Tile>(a, share);
  wait_for_inputs();
  const int place = static_cast<int>(*a.position);
  NewToken<Tile> token(a, share);
  const int busy = busy_splits<Tile>(a, splits, place);

  constexpr int kPart = Tile::kQueries * Tile::kMergePitch;
  auto* warp_sums = reinterpret_cast<float*>(shared);
  float* block_sums = warp_sums + Tile::kKeyWarps * kPart;
  if (share.split < busy) {
    attend<Tile, kMath>(a, splits, share, token, place, shared);
    constexpr int kChunks = Tile::kHeadSize / 4;
    const int column = threadIdx.x % kChunks * 4;
#pragma unroll 1
    for (int row = threadIdx.x / kChunks; row < share.heads; row += Tile::kThreads / kChunks) {
      const int head = share.first_head + row;
      const auto merged = PartialSums<Tile::kHeadSize>::template merge<Tile::kKeyWarps>(
          warp_sums + row * Tile::kMergePitch, kPart, column);
      if (busy == 1) {
        if (column < a.head_size) merged.store_mean(a.result, DType::F32, head * a.head_size + column);
      } else if (splits.partials != nullptr) {
        merged.write(partial_row<Tile>(splits, head, share.split), column);
      } else {
        merged.write(block_sums + row * Tile::kMergePitch, column);
      }
    }
  }
  if (busy == 1 || splits.partials != nullptr) return;

  __syncwarp();
  cluster_arrive();
  cluster_wait();
  merge_splits<Tile>(a, share.first_head, share.heads, busy,
                     [&](int row, int split) { return in_block(block_sums + row * Tile::kMergePitch, split); });
  // A block's shared memory must outlast the others' reads of it.
  __syncwarp();
  cluster_arrive_relaxed();
  cluster_wait();
}

template <class Tile>
__global__ void __launch_bounds__(Tile::kThreads)
    merge_partials(const __grid_constant__ CachedOperands a, const Splits splits) {
  begin_kernel();
  const int busy = busy_splits<Tile>(a, splits, static_cast<int>(*a.position));
  if (busy == 1) return;
  merge_splits<Tile>(a, 0, a.heads, busy, [&](int head, int split) { return partial_row<Tile>(splits, head, split); });
}

/// The largest cluster along x, a power of two up to `limit`, with which all the blocks run at once.
int largest_cluster(const Context& context, const void* function, const LaunchShape& shape, int limit) {
  if (context.code_capability < 90) return 1;
  context.allow_shared_memory(function);
  check(cudaFuncSetAttribute(function, cudaFuncAttributeNonPortableClusterSizeAllowed, 1), "allowing large clusters");
  for (unsigned size = std::bit_floor(static_cast<unsigned>(limit)); size > 1; size /= 2) {
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {size, 1, 1};
    const cudaLaunchConfig_t config{
        dim3(size, shape.blocks.y, shape.blocks.z), shape.threads, shape.shared_bytes, nullptr, &attribute, 1};
    int clusters = 0;
    if (cudaOccupancyMaxActiveClusters(&clusters, function, &config) != cudaSuccess) {
      cudaGetLastError();  // This GPU has no clusters so large.
    } else if (static_cast<unsigned>(clusters) >= shape.blocks.y * shape.blocks.z) {
      return static_cast<int>(size);
    }
  }
  return 1;
}

template <class Tile>
Selection accept_tile(const Context& context, const CachedOperands& prepared) {
  constexpr int kNewBytes = kNewRows * Tile::kRowBytes;
  constexpr int kMergeBytes = (Tile::kKeyWarps + 1) * Tile::kQueries * Tile::kMergePitch * sizeof(float);
  const int stages = std::min(std::clamp(kStagingBytes / Tile::kStageBytes, 2, kMaxStages),
                              (static_cast<int>(context.max_shared_bytes) - kNewBytes) / Tile::kStageBytes);
  const int shared_bytes = std::max(kNewBytes + stages * Tile::kStageBytes, kMergeBytes);
  const bool is_f16 = prepared.cache_type == DType::F16;
  const auto kernel = is_f16 ? decode_attention<Tile, Math::F16> : decode_attention<Tile, Math::BF16>;
  const int head_tiles = ceil_div(prepared.heads_per_group, Tile::kQueries);
  LaunchShape shape{dim3(1, head_tiles, prepared.groups), Tile::kThreads, static_cast<size_t>(shared_bytes)};

  const int wanted = std::clamp(kBlocksPerMultiprocessor * context.multiprocessors / (head_tiles * prepared.groups), 1,
                                ceil_div(prepared.window, Tile::kKeys));
  const int cluster =
      largest_cluster(context, reinterpret_cast<const void*>(kernel), shape, std::min(wanted, kMaxClusterSplits));
  const int64_t group_bytes = int64_t{prepared.window} * prepared.head_size * 2 * sizeof(uint16_t);
  const bool one_launch = 2 * cluster > wanted || group_bytes / cluster - group_bytes / wanted <= kSecondLaunchBytes;
  const int count = one_launch ? cluster : wanted;
  shape.blocks.x = count;
  shape.cluster.x = one_launch ? cluster : 1;
  const LaunchShape merge_shape{blocks_for(int64_t{prepared.heads} * (Tile::kHeadSize / 4) * kWarpSize, Tile::kThreads),
                                Tile::kThreads};

  Selection selection =
      accept(cat("decode attention ", is_f16 ? "f16, " : "bf16, ", count, one_launch ? " splits" : " splits, merge"),
             [=](CudaStream& stream, const Arguments& given) {
               const CachedOperands a = prepared.with_addresses(given);
               const Splits splits{count, stages, one_launch ? nullptr : given.scratch.as<float>()};
               launch(stream, kernel, shape, a, splits);
               if (!one_launch) launch(stream, merge_partials<Tile>, merge_shape, a, splits);
             });
  if (!one_launch) selection.kernel->scratch_bytes = sizeof(float) * prepared.heads * count * Tile::kMergePitch;
  return selection;
}

}  // namespace

Selection select_decode_attention(const Context& context, const Problem& problem) {
  if (const char* reason = CachedOperands::obstacle(problem)) return refuse(reason);
  const CachedOperands prepared(problem);
  if (prepared.tokens != 1 || !is_half(prepared.cache_type))
    return refuse("decode attention takes one token and a 16-bit cache");
  if (prepared.head_size <= 64) return accept_tile<DecodeTile<64>>(context, prepared);
  if (prepared.head_size <= 128) return accept_tile<DecodeTile<128>>(context, prepared);
  return accept_tile<DecodeTile<256>>(context, prepared);
}

}  // namespace hotgraph::cuda
