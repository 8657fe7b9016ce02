// CachedAttention for one token and a 16-bit cache, with the norms, the rotation and the cache write in the same
// launch.
//
// The query heads of a group are the 16 rows of the tensor cores, so they share each read of the cache. The keys are
// dealt in tiles to the group's blocks, its splits, and within a tile to a block's warps. Splits that get no tile read
// none. The rest merge their sums in a fixed order: in the shared memory of a cluster, or in a second launch where
// clusters would leave most of the GPU idle.
//
// Memory bounds a long context, and latency a short one. So the cache is read, and the rotation worked out, before the
// wait and for the position as it then is. A thread that finds another position afterwards does both again.

#include <bit>

#include "base/text.h"
#include "decoding/cached_attention.cuh"
#include "decoding/inbox.cuh"
#include "decoding/select.h"
#include "host/check.h"
#include "kernels/dependent_launch.cuh"
#include "tensor_core/flash_pieces.cuh"

namespace hotgraph::cuda {
namespace {

template <int kHeadSize>
using DecodeTile = FlashTile<kHeadSize, 1, 4, 16>;

/// With more tiles in flight, the product after this often finds no room to start early.
constexpr int kStages = 2;
constexpr int kBlocksPerMultiprocessor = 1;
constexpr int kMaxClusterSplits = 16;
/// A second launch costs about as long as one block takes to read this much.
constexpr int64_t kSecondLaunchBytes = 128 << 10;

/// Shared memory has a row for each of the new token's heads, then the stages, then an Inbox.
enum NewRow : int { kKeyRow, kValueRow, kFirstQueryRow, kNewRows = kFirstQueryRow + 16 };

struct Splits {
  int count;
  int stages;
  int inbox_at;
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

/// The new token's heads, on their way from the inputs to shared memory. The warps take the rows in turn.
template <class Tile>
class NewToken {
 public:
  __device__ __forceinline__ NewToken(const CachedOperands& a, const Share& share)
      : a_(a), share_(share), rotator_(a) {}

  __device__ __forceinline__ void turn_to(int place) { rotator_.turn_to(place); }

  __device__ __forceinline__ void load() {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (row_of(i) >= kFirstQueryRow + share_.heads) break;
      held_[i] = rotator_.load(source(row_of(i)));
    }
  }

  /// Query rows that have no head keep whatever bits they had, which reach only their own, unused, sums.
  __device__ __forceinline__ void finish(std::byte* rows, DType dtype, int place) {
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
    return a_.q + (share_.first_head + row - kFirstQueryRow) * a_.head_size;
  }

  const CachedOperands& a_;
  const Share& share_;
  HeadRotator<Tile::kHeadSize> rotator_;
  typename HeadRotator<Tile::kHeadSize>::Head held_[kHeld];
};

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

/// One split's tiles of the cache, on their way through the stages.
template <class Tile>
struct CacheTiles {
  __device__ __forceinline__ int begin_key(int place) const { return a.oldest_key(place) + share.split * Tile::kKeys; }
  __device__ __forceinline__ int step() const { return splits.count * Tile::kKeys; }
  __device__ __forceinline__ std::byte* stage_at(int stage) const {
    return shared + kNewRows * Tile::kRowBytes + stage * Tile::kStageBytes;
  }
  __device__ __forceinline__ const uint16_t* half(int which, int key) const {
    return static_cast<const uint16_t*>(a.cache) + a.key_offset(share.group + which * a.groups, key);
  }

  /// Rows from `place` on have not been written, and arrive as zeros.
  __device__ __forceinline__ void load(int stage, int first_key, int place) const {
    if (first_key <= place) {
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        RowLoader<Tile, Tile::kKeys>(half(which, 0), a.head_size, first_key, place, a.head_size)
            .load(shared_address(stage_at(stage)) + which * Tile::kStageBytes / 2);
      }
    }
    commit_copies();
  }

  __device__ __forceinline__ void start(int place) const {
#pragma unroll 1
    for (int stage = 0; stage < splits.stages; ++stage) load(stage, begin_key(place) + stage * step(), place);
  }

  const CachedOperands& a;
  const Splits& splits;
  const Share& share;
  std::byte* shared;
};

/// Takes this split's tiles, of which there is at least one, and leaves each warp's sums at the start of `shared`.
template <class Tile, Math kMath>
__device__ __forceinline__ void attend(const CacheTiles<Tile>& tiles, NewToken<Tile>& token, int place) {
  const Splits& splits = tiles.splits;
  std::byte* shared = tiles.shared;
  const int warp = threadIdx.x / kWarpSize;
  Queries<Tile, kMath> queries;
  token.finish(shared, queries.kType, place);
  __syncthreads();
  queries.load(shared_address(shared + kFirstQueryRow * Tile::kRowBytes));

  int stage = 0;
#pragma unroll 1
  for (int first_key = tiles.begin_key(place); first_key <= place; first_key += tiles.step()) {
    splits.stages == kStages ? await_copies<kStages - 1>() : await_copies<0>();
    __syncthreads();
    if (place < first_key + Tile::kKeys) {
      insert_new_token<Tile>(shared, tiles.stage_at(stage), place - first_key);
      __syncthreads();
    }
    const int warp_key = first_key + warp * Tile::kWarpKeys;
    if (warp_key <= place) {
      const uint32_t rows = shared_address(tiles.stage_at(stage)) + warp * Tile::kWarpKeys * Tile::kRowBytes;
      float scores[Tile::kWarpKeys / 8][4] = {};
      queries.score(rows, scores);
      for_each_score(scores, 0, warp_key, [&](float& score, int, int key) {
        score = key <= place ? score * tiles.a.attributes.scale : -INFINITY;
      });
      queries.weigh(scores);
      queries.accumulate(rows + Tile::kStageBytes / 2, scores);
    }
    __syncthreads();
    tiles.load(stage, first_key + splits.stages * tiles.step(), place);
    stage = stage + 1 < splits.stages ? stage + 1 : 0;
  }
  queries.publish(reinterpret_cast<float*>(shared) + warp * Tile::kQueries * Tile::kMergePitch);
  __syncthreads();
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
  using Sums = PartialSums<Tile::kHeadSize>;
  const Share share(a);
  const CacheTiles<Tile> tiles{a, splits, share, shared};
  const Inbox<Tile> inbox(shared + splits.inbox_at);
  const auto position = [&] { return static_cast<int>(*static_cast<const volatile int64_t*>(a.position)); };
  if (!a.constant_rotation) wait_for_inputs();
  int place = max(0, min(position(), a.capacity - 1));
  NewToken<Tile> token(a, share);
  if (splits.partials == nullptr && splits.count > 1) inbox.open();
  tiles.start(place);
  token.turn_to(place);

  wait_for_inputs();
  const int settled = position();
  token.load();
  if (settled != place) {
    place = settled;
    await_copies<0>();
    tiles.start(place);
    token.turn_to(place);
  }
  __syncwarp();

  const int busy = busy_splits<Tile>(a, splits, place);
  const auto finish = [&](const Sums& sums, int row, int column) {
    if (column < a.head_size) sums.store_mean(a.result, DType::F32, (share.first_head + row) * a.head_size + column);
  };
  if (share.split < busy) {
    attend<Tile, kMath>(tiles, token, place);
    constexpr int kChunks = Tile::kHeadSize / 4;
    const int column = threadIdx.x % kChunks * 4;
#pragma unroll 1
    for (int row = threadIdx.x / kChunks; row < share.heads; row += Tile::kThreads / kChunks) {
      const Sums merged = Sums::merge(reinterpret_cast<float*>(shared) + row * Tile::kMergePitch, Tile::kKeyWarps,
                                      Tile::kQueries * Tile::kMergePitch, column);
      if (busy == 1) {
        finish(merged, row, column);
      } else if (splits.partials != nullptr) {
        merged.write(partial_row<Tile>(splits, share.first_head + row, share.split), column);
      } else {
        inbox.send(merged, row, column);
      }
    }
  }
  if (busy > 1 && splits.partials == nullptr) inbox.receive(share.heads, busy, finish);
}

/// Neighbouring lanes read different splits, so that the reads take one round trip.
template <class Tile>
__global__ void __launch_bounds__(Tile::kThreads)
    merge_partials(const __grid_constant__ CachedOperands a, const Splits splits) {
  using Sums = PartialSums<Tile::kHeadSize>;
  constexpr int kChunks = Tile::kHeadSize / 4;
  static_assert(2 * kChunks % kWarpSize == 0, "whole warps must enter the loop");
  begin_kernel();
  const int busy = busy_splits<Tile>(a, splits, static_cast<int>(*a.position));
  if (busy == 1) return;
  const int lane_bits = min(5, 32 - __clz(busy - 1));
  const int lanes = 1 << lane_bits;
#pragma unroll 1
  for (int item = blockIdx.x * Tile::kThreads + threadIdx.x; item < a.heads * kChunks * lanes;
       item += gridDim.x * Tile::kThreads) {
    const int lane = item & (lanes - 1);
    const int head = (item >> lane_bits) / kChunks;
    const int column = (item >> lane_bits) % kChunks * 4;
    Sums merged;
#pragma unroll 1
    for (int split = lane; split < busy; split += lanes)
      merged.absorb(Sums::read(partial_row<Tile>(splits, head, split), column));
    merged.raise_to(warp_max(merged.largest, lanes));
    merged.total = warp_sum(merged.total, lanes);
#pragma unroll
    for (float& sum : merged.sums) sum = warp_sum(sum, lanes);
    if (lane == 0 && column < a.head_size) merged.store_mean(a.result, DType::F32, head * a.head_size + column);
  }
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
  static_assert(kMaxClusterSplits <= Tile::kQueries, "an Inbox has a slot for each query");
  constexpr int kNewBytes = kNewRows * Tile::kRowBytes;
  constexpr int kMergeBytes = Tile::kKeyWarps * Tile::kQueries * Tile::kMergePitch * sizeof(float);
  const int inbox_bytes = context.code_capability >= 90 ? Inbox<Tile>::kBytes : 0;
  const int stages =
      std::min(kStages, (static_cast<int>(context.max_shared_bytes) - kNewBytes - inbox_bytes) / Tile::kStageBytes);
  const int inbox_at = std::max(kNewBytes + stages * Tile::kStageBytes, kMergeBytes);
  const int shared_bytes = inbox_at + inbox_bytes;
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
               const Splits splits{count, stages, inbox_at, one_launch ? nullptr : given.scratch.as<float>()};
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
