// Chooses a tile and a split of k from an estimate of each one's time.

#include <algorithm>
#include <limits>

#include "tensor_core/gemm.h"

namespace hotgraph::cuda {
namespace {

constexpr int kMaxSplits = 8;

int64_t tile_count(const GemmArguments& arguments, const Tile& tile, int64_t batch) {
  return batch * ceil_div(arguments.m, tile.rows) * ceil_div(arguments.n, tile.columns);
}

double estimated_cycles(const Context& context, Math math, const Tile& tile, int64_t blocks, int steps, int splits) {
  const double rounds = static_cast<double>(ceil_div<int64_t>(blocks, context.multiprocessors));
  const double area = tile.rows * tile.columns;
  const double step = std::max(tile.stage_bytes() / 48.0, area / (math == Math::F32 ? 2.5 : 20.0)) + 40;
  return rounds * (steps * step + area / 6) + (splits > 1 ? 700 + 50 * splits : 0);
}

}  // namespace

GemmFunction gemm_function(Math math, size_t tile, bool windowed) {
  switch (math) {
    case Math::F16: return gemm_function<Math::F16>(tile, windowed);
    case Math::BF16: return gemm_function<Math::BF16>(tile, windowed);
    case Math::TF32: return gemm_function<Math::TF32>(tile, windowed);
    case Math::F32: break;
  }
  return gemm_function<Math::F32>(tile, windowed);
}

GemmConfig choose_config(const Context& context, Math math, const GemmArguments& arguments, int64_t batch) {
  const int steps = ceil_div(arguments.row_bytes, kStepBytes);
  const int most_splits = context.code_capability >= 90 ? std::min(kMaxSplits, steps) : 1;
  GemmConfig best;
  double least = std::numeric_limits<double>::infinity();
  for (size_t index = 0; index < kTiles.size(); ++index) {
    const Tile& tile = kTiles.at(index);
    for (int splits = 1; splits <= most_splits && has_tile(math, index); splits *= 2) {
      const int64_t blocks = tile_count(arguments, tile, batch) * splits;
      const double cycles = estimated_cycles(context, math, tile, blocks, ceil_div(steps, splits), splits);
      if (cycles < least) best = {index, splits};
      least = std::min(least, cycles);
    }
  }
  return best;
}

LaunchShape configure(GemmArguments& arguments, const GemmConfig& config, int64_t batch) {
  const Tile& tile = kTiles.at(config.tile);
  arguments.row_tiles = FastDivisor(ceil_div(arguments.m, tile.rows));
  arguments.column_tiles = FastDivisor(ceil_div(arguments.n, tile.columns));
  arguments.steps_per_block = ceil_div(ceil_div(arguments.row_bytes, kStepBytes), config.splits);
  const auto splits = static_cast<unsigned>(config.splits);
  return {dim3(static_cast<unsigned>(tile_count(arguments, tile, batch)), splits), dim3(tile.threads()),
          static_cast<size_t>(tile.stages * tile.stage_bytes()), dim3(1, splits)};
}

}  // namespace hotgraph::cuda
