#pragma once

#include <array>
#include <optional>

#include "hopper/finish.h"
#include "hopper/tensor_map.h"
#include "host/launch.h"
#include "kernels/result_rows.h"
#include "tensor_core/gemm.h"

namespace hotgraph::cuda {

/// A step takes 64 channels whether or not they are there, so fewer than these waste too much of it.
inline constexpr int64_t kLeastChannels = 16;

/// The operands' type. FP8 is E4M3, and is uint8 to all but the tensor cores.
enum class Element : uint8_t { F16, BF16, FP8 };

constexpr DType half_of(Element element) { return element == Element::BF16 ? DType::BF16 : DType::F16; }

/// How a block's consumers, which are warpgroups, share its tiles.
enum class Team : uint8_t {
  Joint,      ///< Two work on each tile, which reads the least.
  Alternate,  ///< Two take turns, so that one multiplies during the other's epilogue.
  Single,     ///< Each has 64 rows of the only tile, in a block so small that the next kernel can start beside it.
};

struct HopperTile {
  int rows, columns;
  Team team;

  constexpr int consumers() const { return team == Team::Single ? rows / 64 : 2; }
  constexpr int consumer_rows() const { return team == Team::Alternate ? rows : rows / consumers(); }
  /// Those that run the epilogue. The smallest tile has one more than its consumers', to rehearse it.
  constexpr int writing_warps() const { return 4 * consumers() + (consumers() == 1 ? 1 : 0); }
  constexpr int stage_bytes() const { return (rows + columns) * kSwizzleBytes; }
  /// Two warps load. For large tiles they need a whole warpgroup, to hand over its registers.
  constexpr unsigned threads() const { return team == Team::Single ? 32 * (writing_warps() + 2) : 384; }
};

inline constexpr std::array<HopperTile, 7> kHopperTiles{{{128, 256, Team::Joint},
                                                         {128, 192, Team::Joint},
                                                         {128, 128, Team::Joint},
                                                         {128, 128, Team::Alternate},
                                                         {256, 64, Team::Alternate},
                                                         {128, 64, Team::Single},
                                                         {64, 64, Team::Single}}};

/// How a piece gets from shared memory to the result.
enum class Storing : uint8_t {
  Boxes,   ///< By TMA, which leaves the warp free for its next tile.
  Chunks,  ///< By the warp, which is sooner done. The result is a plain matrix.
  Singly,  ///< By the warp, which also fetches the residual, where TMA can take neither.
};

/// A warp takes its sums to memory in pieces of this size.
inline constexpr int kPieceRows = 16;
inline constexpr int kPieceColumns = 64;
/// For a piece in float32.
inline constexpr int kWideSlotBytes = kPieceRows * kPieceColumns * sizeof(float);
/// Enough for the barriers of every stage and every warp.
inline constexpr int kBarrierBytes = 384;
inline constexpr int kMostStages = 16;
/// Tiles run down a band of this many and then across it, so that those in flight share their operands in L2.
inline constexpr int kBandHeight = 16;

/// A convolution's window can slide over a stage: a step then loads some pixels more than its tile has, and multiplies
/// them by each tap of one row of the window. Lines are padded, so that no window of a real pixel runs into the next.
struct Sliding {
  int taps = 0;  ///< 0 if it cannot.
  int dilation = 0;
  int width = 0;  ///< Of the result.

  constexpr int reach() const { return (taps - 1) * dilation; }
  /// For a in a stage. The barriers take the last rows of the first one, since there may be no other room.
  constexpr int rows(const HopperTile& tile) const {
    return round_up(tile.rows + reach() + kBarrierBytes / kSwizzleBytes, 8);
  }
  constexpr int stage_bytes(const HopperTile& tile) const { return (rows(tile) + taps * tile.columns) * kSwizzleBytes; }
  constexpr int padded_width(const HopperTile& tile) const {
    return width % tile.rows == 0 ? width : round_up(width + reach(), kPieceRows);
  }
};

/// result = epilogue(a b'), for a [m, taps, depth] and b [n, taps, depth].
struct HopperArguments {
  CUtensorMap a, b;
  /// For the small tiles that have only the last few rows, since TMA is slower at making up rows than at copying them.
  CUtensorMap last_a;
  /// As [lines, width, runs, run], in the terms of ResultRows.
  CUtensorMap result_map, residual_map;
  int m, n, steps;
  FastDivisor steps_per_tap;
  /// 0 where a is a matrix, and otherwise the rank of its map of windows.
  int image_rank;
  WindowRows window;
  Sliding sliding;
  bool constant_b, constant_vectors;  ///< The vectors are the bias and the scales.

  int row_tiles, column_tiles;  ///< Without those of `last_a`, which come after the others.
  int last_rows;
  FastDivisor band_tiles, last_band_height;
  FastDivisor stages;
  bool paired, rehearses;
  int steps_per_block;
  int b_rows;  ///< That arrive for each tap.
  /// For tiles that take turns. Without sliding, a step has one tap, and these follow from the tile.
  int step_taps, a_rows, b_at, stage_bytes, barriers_at;
  /// Each warp has `staging_bytes` of shared memory, as slots for pieces of the residual and the result.
  int staging_bytes, slot_bytes, slots;

  /// With FP8, each sum is first multiplied by those of its row and its column.
  const float *row_scales, *column_scales;
  const float* bias;
  void* result;
  const void* residual;
  Storing storing;
  ResultRows result_rows;
  int line_rows;  ///< How many of each `result_rows.width` are not padding.
  Finish finish;
  int usual_finish;  ///< Its place among them, or beyond.
  /// The numbers of op::Epilogue and of ColumnFactors. Their choices are in `finish`.
  float scale, low, high;
  FastDivisor gate_rows;
  int gate_stride;
  float norm_epsilon;
  const void* factors;
};

using HopperFunction = void (*)(HopperArguments);

/// Each is compiled in a file of its own.
template <Element kElement>
HopperFunction hopper_function(size_t tile, bool factored);

/// How the work is spread over the GPU.
struct HopperConfig {
  size_t tile = 0;  ///< In kHopperTiles.
  int stages = 0;
  int staging_bytes = 0;
  /// Two blocks with the same columns each fetch half of b for both.
  bool paired = false;
  int splits = 1;  ///< The blocks of a cluster that share one tile, each taking a part of the steps.
  bool slides = false;
  double nanoseconds = 0;
};

/// Those that suit the problem, with their estimates.
std::vector<HopperConfig> hopper_configs(const Context& context, const HopperArguments& arguments);

/// A MatMul or a Conv as Hopper's GEMM. Operands that are not floats are FP8.
class HopperGemm {
 public:
  /// For a [m, k] and b [n, k], as the kernel will find them. Empty if TMA cannot read them.
  static std::optional<HopperGemm> of_matrices(const Problem& problem, const Operand& a, const Operand& b);
  /// For packed weights.
  static std::optional<HopperGemm> of_convolution(const Problem& problem);

  /// A Conv whose windows each lie in one run of `runs` [images, height, width, run], as its packed weights do.
  static std::optional<HopperGemm> of_runs(const Problem& problem, const Operand& runs);

  void use_factors(const ColumnFactors& factors);
  std::vector<HopperConfig> configs(const Context& context) const { return hopper_configs(context, arguments_); }
  /// A copy that can be launched.
  HopperGemm configured(const Context& context, const HopperConfig& config) const;
  const std::string& name() const { return name_; }

  struct Matrix {
    const void* data;
    const float* scales = nullptr;
  };
  /// The bias, the residual, the factors and the result are those of `given`.
  void launch(CudaStream& stream, Matrix a, Matrix b, const Arguments& given) const;

 private:
  static std::optional<HopperGemm> of(const Problem& problem, const op::Epilogue& epilogue, const ResultRows& rows,
                                      int64_t m, const std::optional<TensorMap>& a, const Operand& b);

  void slide(const HopperTile& tile);

  Element element_ = Element::F16;
  HopperArguments arguments_{};
  TensorMap a_, b_;
  std::optional<TensorMap> last_a_;
  std::optional<TensorMap> result_, residual_;
  std::optional<TensorMap> result_lines_, residual_lines_;  ///< For sliding.
  HopperFunction function_ = nullptr;
  LaunchShape shape_;
  std::string name_;
};

/// A MatMul's operands as matrices whose rows run along the inner dimension.
Operand rows_of_data(const Problem& problem);
Operand rows_of_weight(const Problem& problem);

}  // namespace hotgraph::cuda
