// The ways to spread Hopper's GEMM over the GPU, with an estimate of each one's time.

#include <algorithm>
#include <cmath>
#include <utility>

#include "hopper/gemm.h"

namespace hotgraph::cuda {
namespace {

constexpr int kSharedBytes = 228 << 10;
constexpr int kReservedBytes = 1 << 10;  ///< For each block.
/// More were no quicker for a block that takes several tiles.
constexpr int kMostPersistentStages = 8;

/// In nanoseconds.
struct TileCost {
  double step, epilogue;
};

// Fitted to what products/tuning.cpp measured on an H100 for 220 shapes of transformers and convolutional networks,
// and then corrected by the times of whole models.
constexpr std::array<TileCost, kHopperTiles.size()> kCosts{
    {{424, 3798}, {343, 2884}, {273, 2244}, {292, 3126}, {373, 2983}, {195, 2000}, {183, 1613}}};
/// The smallest tile costs less while L2 is not busy: with up to this many blocks for each multiprocessor.
constexpr TileCost kUncrowdedCost{110, 900};
constexpr double kUncrowdedBlocks = 1.5;
constexpr double kPersistentStart = 1007;
constexpr double kCostPerSplit = 470;
constexpr double kMergingMore = 700;  ///< For a second consumer.
/// Divided by the stages, this is how much longer a step takes for want of more of them.
constexpr double kShallowRing = 1.66;
/// How much of a block's time is left when it runs beside another, and how much of a last round is then hidden.
constexpr double kBesideAnother = 0.73;
constexpr double kHiddenTail = 0.72;
/// What blocks that fill their multiprocessors cost the next kernel, as measured in whole models.
constexpr double kNoEarlyStart = 700;
/// Clusters of such blocks pay it too once they need this share of the multiprocessors, since they then start late.
constexpr double kLateShare = 0.6;
/// The share of the multiprocessors that clusters of four can fill.
constexpr double kReachOfFours = 120.0 / 132;
/// Long runs are bound by power, and take this much longer for each KiB that a step of 128 by 128 reads from L2.
constexpr double kPowerPerKib = 0.004;
/// The most that L2 gives all multiprocessors together.
constexpr double kL2BytesPerNanosecond = 8000;
/// Up to this many steps, and for windows, the choice measured better without that limit.
constexpr int kShortLoop = 24;
constexpr double kPairStart = 300;
/// For each tap. The narrow tile is bound by shared memory.
constexpr double kSlidingStep = 300;
constexpr double kNarrowSlidingStep = 410;

int pieces_of(const HopperTile& tile) { return tile.consumer_rows() / 64 * (tile.columns / kPieceColumns); }

int64_t tile_count(const HopperArguments& a, const HopperTile& tile, bool slides = false) {
  const int64_t rows = slides ? int64_t{a.m} / a.sliding.width * a.sliding.padded_width(tile) : a.m;
  return ceil_div(rows, tile.rows) * ceil_div(a.n, tile.columns);
}

int stages_within(const HopperTile& tile, int blocks_each, int staging_bytes) {
  const int room = kSharedBytes / blocks_each - kReservedBytes - kBarrierBytes - tile.writing_warps() * staging_bytes;
  return std::min(room / tile.stage_bytes(), kMostStages);
}

double epilogue_factor(const HopperArguments& a, const HopperConfig& config) {
  const int rounds = ceil_div(pieces_of(kHopperTiles.at(config.tile)) * a.slot_bytes, config.staging_bytes);
  const double singly = a.storing == Storing::Singly ? std::min(a.n / 64.0, 1.0) * (a.finish.has_residual ? 2 : 1) : 0;
  const bool transcendental = a.finish.activation > op::Activation::Clamp;
  const bool normalizes = a.finish.use == ColumnFactors::Use::Norm;
  return 1 + (transcendental ? 0.25 : 0) + (normalizes ? 0.25 : 0) + (a.slot_bytes == kWideSlotBytes ? 0.16 : 0) +
         (a.finish.has_residual ? 0.12 * rounds : 0) + singly;
}

/// What small tiles read after the wait on the previous kernel, by which time the weights have filled their rings.
double reading_time(const HopperArguments& a, const HopperConfig& config) {
  const HopperTile& tile = kHopperTiles.at(config.tile);
  const double rows = 1.0 * a.m * ceil_div(a.n, tile.columns) * a.steps;
  const double columns = 1.0 * a.n * ceil_div(a.m, tile.rows) * std::max(a.steps - config.splits * config.stages, 0);
  return (rows + columns) * kSwizzleBytes / kL2BytesPerNanosecond;
}

double estimated_time(const Context& context, const HopperArguments& a, const HopperConfig& config) {
  const HopperTile& tile = kHopperTiles.at(config.tile);
  const int steps = ceil_div(a.steps, config.splits);
  const double each = static_cast<double>(tile_count(a, tile, config.slides) * config.splits) /
                      (context.multiprocessors * (config.splits == 4 ? kReachOfFours : 1));
  const TileCost& cost = tile.consumers() == 1 && each <= kUncrowdedBlocks ? kUncrowdedCost : kCosts.at(config.tile);
  const double loop = config.slides
                          ? steps * (tile.columns == kPieceColumns ? kNarrowSlidingStep : kSlidingStep)
                          : steps * cost.step * (steps > config.stages ? 1 + kShallowRing / config.stages : 1);
  const double epilogue = cost.epilogue * epilogue_factor(a, config);
  const double waves = std::ceil(each);
  if (tile.team == Team::Single) {
    const double merging =
        config.splits > 1 ? kCostPerSplit * config.splits + kMergingMore * (tile.consumers() - 1) : 0;
    const bool fills = config.stages > stages_within(tile, 2, config.staging_bytes);
    const bool starts_late = each > 1 || (fills && config.splits > 1 && each > kLateShare);
    const double further = std::max(std::lerp(waves, each, kHiddenTail) - 1, 0.0);
    const double rest = (starts_late ? kNoEarlyStart : 0) + epilogue + merging;
    const double own = each <= 1 || fills ? waves * (loop + rest)
                                          : loop + rest + further * (kBesideAnother * (loop + epilogue) + merging);
    return steps > kShortLoop && a.image_rank == 0 ? std::max(own, reading_time(a, config) + rest) : own;
  }
  const double work = tile.team == Team::Joint
                          ? waves * (loop + epilogue)
                          : std::max(waves * loop + epilogue, std::ceil(waves / 2) * (loop + epilogue));
  const double kib =
      2048.0 / tile.columns / (config.slides ? a.sliding.taps : 1) + (config.paired ? 1024.0 : 2048.0) / tile.rows;
  return kPersistentStart + kNoEarlyStart + (config.paired ? kPairStart : 0) +
         work * (waves > 2 ? 1 + kPowerPerKib * (kib - 24) : 1);
}

/// A norm needs whole rows in a tile, and with a residual in one piece.
bool takes_factors(const HopperArguments& a, const HopperTile& tile) {
  if (a.finish.use == ColumnFactors::Use::None) return true;
  if (tile.team == Team::Single) return false;
  return a.finish.use == ColumnFactors::Use::Gate ||
         (a.n <= tile.columns && (!a.finish.has_residual || tile.columns == kPieceColumns));
}

/// With room for a whole tile's pieces, and with less room and a stage more.
void add_persistent(const HopperArguments& a, size_t index, std::vector<HopperConfig>& configs) {
  const HopperTile& tile = kHopperTiles.at(index);
  int last = 0;
  for (const int most : {2 * kWideSlotBytes, kWideSlotBytes}) {
    const int staging = std::min(pieces_of(tile) * a.slot_bytes, most);
    const int stages = std::min(stages_within(tile, 1, staging), kMostPersistentStages);
    if (stages == std::exchange(last, stages)) continue;
    configs.push_back({index, stages, staging});
    if (a.m > tile.rows && a.n >= tile.columns) configs.push_back({index, stages, staging, true});
  }
}

void add_sliding(const HopperArguments& a, size_t index, std::vector<HopperConfig>& configs) {
  const HopperTile& tile = kHopperTiles.at(index);
  if (a.sliding.taps == 0 || tile_count(a, tile, true) * tile.rows >= FastDivisor::kLimit / 2) return;
  const int room = kSharedBytes - kReservedBytes;
  const int stages = (room - tile.writing_warps() * kWideSlotBytes) / a.sliding.stage_bytes(tile);
  if (stages < 3) return;
  const int slots = (room - stages * a.sliding.stage_bytes(tile)) / (tile.writing_warps() * a.slot_bytes);
  HopperConfig config{.tile = index,
                      .stages = stages,
                      .staging_bytes = std::min(slots, pieces_of(tile)) * a.slot_bytes,
                      .slides = true};
  configs.push_back(config);
  config.paired = a.m > tile.rows && a.n >= tile.columns;
  if (config.paired) configs.push_back(config);
}

/// With one, two and three blocks on a multiprocessor.
void add_single(const Context& context, const HopperArguments& a, size_t index, std::vector<HopperConfig>& configs) {
  const HopperTile& tile = kHopperTiles.at(index);
  for (const int splits : {1, 2, 4}) {
    const int steps = ceil_div(a.steps, splits);
    const bool enough_blocks = tile_count(a, tile) * splits > int64_t{3} * context.multiprocessors;
    if ((splits - 1) * steps >= a.steps || (splits > 1 && enough_blocks)) continue;
    const int staging = pieces_of(tile) * (splits > 1 ? kWideSlotBytes : a.slot_bytes);
    int last = 0;
    for (const int blocks_each : {1, 2, 3}) {
      const int stages = std::min(stages_within(tile, blocks_each, staging), steps);
      if (stages != std::exchange(last, stages) && stages >= std::min(steps, 3))
        configs.push_back({index, stages, staging, false, splits});
    }
  }
}

}  // namespace

std::vector<HopperConfig> hopper_configs(const Context& context, const HopperArguments& arguments) {
  std::vector<HopperConfig> configs;
  for (size_t index = 0; index < kHopperTiles.size(); ++index) {
    const HopperTile& tile = kHopperTiles.at(index);
    if (!takes_factors(arguments, tile)) continue;
    if (tile.team == Team::Single) {
      add_single(context, arguments, index, configs);
    } else if (tile.columns < 2 * round_up(arguments.n, kPieceColumns)) {
      add_persistent(arguments, index, configs);
      if (tile.team == Team::Alternate) add_sliding(arguments, index, configs);
    }
  }
  for (HopperConfig& config : configs) config.nanoseconds = estimated_time(context, arguments, config);
  return configs;
}

}  // namespace hotgraph::cuda
