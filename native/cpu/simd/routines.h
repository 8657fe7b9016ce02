#pragma once

#include <cstdint>

#include "ir/ops.h"

// The float32 inner loops, which are built once for each instruction set. Everything around them is built once.

namespace hotgraph::cpu {

/// One operation on `count` adjacent elements. The result overlaps no operand, and unused operands are not read.
using Loop = void (*)(void* result, const void* a, const void* b, const void* c, int64_t count);

/// Where a block of sums goes, and what happens to it on the way. The residual has the same row stride.
struct Output {
  float* data;
  int64_t stride;
  const float* bias;
  const float* residual;
  op::Epilogue epilogue;
};

/// The most rows in a register tile.
inline constexpr int kTileRows = 6;

/// `depth` adjacent values of each row of A, which start `offset` after the row's address.
struct Run {
  int64_t offset;
  int64_t depth;
};

/// Rows of A times packed panels of B. A panel holds, for each value of the runs, Routines::panel_width columns.
struct ProductBlock {
  const float* a;
  int64_t stride;
  const int64_t* offsets;  ///< Unless this is null, it says where each row starts, in place of the stride.
  int64_t rows;
  const Run* runs;
  int64_t run_count;
  const float* b;
  int64_t panel_stride;
  int64_t columns;
  /// Panels like B's that are needed next, to be fetched meanwhile. A strip fetches 1 / kStripsPerFetch of each at
  /// most.
  const float* ahead;
  bool accumulate;  ///< The output holds the sum over earlier runs.
  Output output;
  /// For every kStripsPerFetch values of the depth, a tile fetches a line of later rows of A, this far after the last.
  int64_t a_pace;
};
inline constexpr int kStripsPerFetch = 4;

/// `count` values of y, each a sum over `depth` values of x. The rows of the matrix lie `stride` apart.
struct MatVec {
  const float* x;
  const float* matrix;
  int64_t stride;
  int64_t depth, count;
  bool accumulate;
  float* y;
};

inline constexpr int64_t kMostLanes = 16;

/// The pixels in a register tile of a depthwise convolution.
inline constexpr int kTilePixels = 8;

/// One row of a depthwise window: its weights [taps, channels], and the pixels that it passes, enough for whole tiles.
/// A whole vector is read from each, however few the channels.
struct WindowRow {
  const float* const* pixels;
  const float* weights;
};

struct WindowLine {
  const WindowRow* rows;
  int64_t row_count;
  int64_t pixels, channels;
  Output output;
  /// Unless they are null, what a later line will be the first to read and write, to be fetched meanwhile. With a
  /// stride of two, that is two lines of the input.
  const float* inputs_ahead[2];
  const float* output_ahead;
};
using Slide = void (*)(const WindowLine& line);

/// The part of a Winograd tile that lies in the result. The output's stride is that of the pixels in a line.
struct TileOutput {
  Output output;
  int64_t line_stride;
  int64_t lines, pixels;
};

/// The taps of a window that lie inside the image, for neighbouring output pixels that have the same ones.
template <class T>
struct Patch {
  struct Axis {
    int64_t taps;
    int64_t step;
    int64_t tap_step;
  };
  const T* x;
  Axis depth, height, width;
  int64_t channels;
  int64_t pixels;
  int64_t pixel_step;
};

/// The state of a softmax that sees its row in pieces.
struct RunningSoftmax {
  float peak;
  float sum;
};

struct DecodingRoutines;
struct IntegerRoutines;

struct Routines {
  const char* name;
  int64_t panel_width;

  void (*multiply)(const ProductBlock& block);
  /// The first takes a matrix [count, depth], and the second one [depth, count].
  void (*dot_rows)(const MatVec& product);
  void (*blend_rows)(const MatVec& product);
  /// Applies the epilogue to sums, which may already lie where the output does.
  void (*finish)(const Output& output, const float* sums, int64_t stride, int64_t rows, int64_t columns);

  /// Null if there is no loop for such rows. There is always one for a width and a stride of 1.
  Slide (*depthwise)(int64_t width, int64_t stride);
  void (*patch_sum)(const Patch<float>& patch, float* y);
  void (*patch_max)(const Patch<float>& patch, float* y);

  /// Winograd's transforms between the points of a square, row by row, and 36 planes. Each takes a vector at least.
  void (*winograd_filters)(const float* taps, int64_t tap_stride, float* planes, int64_t plane_stride, int64_t count);
  void (*winograd_input)(const float* const* pixels, float* planes, int64_t plane_stride, int64_t channels);
  void (*winograd_output)(const float* planes, int64_t plane_stride, const TileOutput& tile, int64_t channels);

  /// In these two, y may be x. The gain and the bias may be null.
  void (*norm)(const op::Norm& norm, const float* x, const float* gain, const float* bias, float* y, int64_t count);
  void (*softmax)(const float* x, float* y, int64_t count);
  /// Turns scores, plus a mask unless it is null, into weights that are not yet divided by their sum. Gives the factor
  /// by which the weights of earlier pieces shrink.
  float (*softmax_piece)(RunningSoftmax& state, float* scores, const float* mask, int64_t count);
  /// The same for several rows, which lie `count` apart. That must be a multiple of 16.
  void (*softmax_pieces)(RunningSoftmax* states, float* shrinks, float* scores, int64_t rows, int64_t count);
  /// Adds each column of a matrix to its sum.
  void (*add_columns)(double* sums, const float* x, int64_t stride, int64_t rows, int64_t columns);
  void (*scale)(float* x, float factor, int64_t count);

  /// Null for an operation that has no vector form.
  Loop (*loop)(ScalarOp op);
  Loop from_f16, from_bf16, to_f16, to_bf16;

  const DecodingRoutines& (*decoding)();
  const IntegerRoutines& (*integer)();
};

// Each may be called only on a processor that has the instructions.
namespace portable {
const Routines& routines();
}
namespace avx2 {
const Routines& routines();
}
namespace avx512 {
const Routines& routines();
}
namespace neon {
const Routines& routines();
}

}  // namespace hotgraph::cpu
