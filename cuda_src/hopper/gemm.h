#pragma once

#include <array>
#include <optional>

#include "hopper/tensor_map.h"
#include "host/launch.h"
#include "kernels/result_rows.h"
#include "tensor_core/gemm.h"

namespace hotgraph::cuda {

/// The operands' type. FP8 is E4M3, and is uint8 to all but the tensor cores.
enum class Element : uint8_t { F16, BF16, FP8 };

struct HopperTile {
  int rows, columns;
  /// Both consumers work on each tile, which reads less. Otherwise they alternate, which hides the epilogue.
  bool joint;
  /// Clock cycles for one step of the main loop, measured on an H100.
  int step_cycles;
};

inline constexpr std::array<HopperTile, 4> kHopperTiles{
    {{128, 256, true, 1130}, {256, 128, true, 1180}, {128, 128, false, 700}, {256, 64, false, 1050}}};

/// result = epilogue(a b'), for a [m, taps, depth] and b [n, taps, depth].
struct HopperArguments {
  CUtensorMap a, b;
  int m, n, taps, steps_per_tap;
  int row_tiles, column_tiles;
  /// 0 where a is a matrix, and otherwise the rank of its map of windows.
  int image_rank;
  WindowRows window;

  /// With FP8, each sum is first multiplied by those of its row and its column.
  const float *row_scales, *column_scales;
  void* result;
  const void* residual;
  const float* bias;
  ResultRows result_rows;
  DType result_type, residual_type;
  bool vector_epilogue;  ///< As takes_fours() says. Without it there is no residual.
  op::Epilogue epilogue;
};

struct HopperFunction {
  void (*function)(HopperArguments);
  unsigned threads;
  size_t shared_bytes;
};

/// Each is compiled in a file of its own.
template <Element kElement>
HopperFunction hopper_function(size_t tile);

/// A MatMul or a Conv with its tile chosen. Operands that are not floats are FP8.
class HopperGemm {
 public:
  /// For a [m, k] and b [n, k], as the kernel will find them. Empty if TMA cannot read them.
  static std::optional<HopperGemm> of_matrices(const Context& context, const Problem& problem, const Operand& a,
                                               const Operand& b);
  /// For packed weights.
  static std::optional<HopperGemm> of_convolution(const Context& context, const Problem& problem);

  const std::string& name() const { return name_; }

  struct Matrix {
    const void* data;
    const float* scales = nullptr;
  };
  /// The bias, the residual and the result are those of `given`.
  void launch(CudaStream& stream, Matrix a, Matrix b, const Arguments& given) const;

 private:
  HopperGemm(const Context& context, const Problem& problem, const op::Epilogue& epilogue, const ResultRows& rows,
             int64_t m, const Operand& b);
  bool can_run(const Problem& problem) const;

  HopperArguments arguments_{};
  HopperTile tile_{};
  std::optional<TensorMap> a_, b_;
  void (*function_)(HopperArguments) = nullptr;
  LaunchShape shape_;
  std::string name_;
};

/// A MatMul's operands as matrices whose rows run along the inner dimension.
Operand rows_of_data(const Problem& problem);
Operand rows_of_weight(const Problem& problem);

}  // namespace hotgraph::cuda
