#pragma once

#include "math/ir_args.h"
#include "math/team_args.h"

// Every product is `matrices` times [rows, depth] by the transpose of [columns, depth].

namespace hotgraph {

enum : uint32_t {
  kTileThreads = 4 * kSimdWidth,
  kMatvecRun = 16,
  kPatchHeight = 8,
  kPatchWidth = 16,
  kPatchFilters = 8,  ///< For each simdgroup.
};

/// Where sums go, and the epilogue on the way. A convolution that shuffles cuts each row into runs, which go to
/// successive lines of the larger image.
struct OutputArgs {
  op::Epilogue epilogue;
  DType result_type, residual_type;
  bool has_bias, has_residual;
  bool times_result;  ///< The sums are first multiplied by what the result holds.
  uint32_t rows, columns;
  int64_t matrix_stride, bias_stride;
  uint32_t row_stride;
  int64_t run_stride, line_gap;
  FastDivisor run, width;
};

struct TileArgs {
  uint32_t depth;
  uint32_t first_row;    ///< Of this dispatch.
  uint32_t split_depth;  ///< With splits, a threadgroup sums only this much, and each split is a matrix of the output.
  FastDivisor splits;
  bool a_across, b_across;  ///< Neighbouring threads read neighbouring rows of this operand.
};

struct JoinArgs {
  int64_t items;
  Extent fours, rows;
  uint32_t splits;
};

/// An item is four columns of one row.
struct MatvecArgs {
  TeamArgs teams;
  uint32_t depth;
  FastDivisor rows, fours;
};

struct FactorArgs {
  StridedLoop matrices;
  int64_t row_stride, stride;
};

struct MatMulArgs {
  FactorArgs a, b;
  DType dtype;
};

struct IntegerMatMulArgs {
  int64_t first, end;  ///< The sums of this dispatch.
  int64_t depth;
  Extent columns, rows;
};

/// The windows of a channels-last image as rows. The depth runs over the taps, and within each over a group's channels.
struct WindowArgs {
  int32_t in[3], strides[3], dilations[3], pad[3];
  FastDivisor out[3], size[3], channels;
  uint32_t pixel_stride, taps, depth;
};

struct ConvArgs {
  WindowArgs window;
  int64_t filter_stride;
  DType dtype;
};

/// An item is `columns` of one group of one pixel.
struct DirectArgs {
  int64_t first, end;  ///< The items of this dispatch.
  Extent columns, groups;
};

struct PatchArgs {
  FastDivisor tiles_across, tiles_down;
  FastDivisor width, pixels;  ///< Of the patch.
  uint32_t planes;            ///< The fours of channels that threadgroup memory holds.
  uint32_t first_tile;        ///< Of this dispatch.
};

struct ArrangeArgs {
  int64_t count;
  StridedLoop source;
  DType dtype;
};

}  // namespace hotgraph
