#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/quant.h"
#include "host/stream.h"

// A float matrix stays dense. One in a block format has one packed form, of its stored size, for every kernel. Its rows
// come in groups of eight, filled up with zeros, and a group is one strip for each block of columns. A strip holds the
// first 16-byte chunk of each of its eight blocks, then the second, and so on, and last each block's spare bytes, those
// that make no whole chunk. So every strip is aligned, and eight lanes that take a row each read 128 adjacent bytes.
//
// A warp works on a tile: 256 columns of one group. Lane l has row l % 8, and the pair l / 8 of runs of 32 columns.

namespace hotgraph::cuda {

inline constexpr int kGroupRows = 8;
inline constexpr int kRunColumns = 32;
inline constexpr int kTileRuns = 8;
inline constexpr int kTileColumns = kTileRuns * kRunColumns;

constexpr int tile_bytes(Quant format) { return static_cast<int>(kGroupRows * row_bytes(format, kTileColumns)); }

/// A constant matrix of Lookup or Linear.
struct Weight {
  Weight(const Problem& problem, size_t index, Quant quant);

  bool packed() const { return format != Quant::None; }
  /// Where a row starts. If the matrix is packed, it must be the first of a group.
  size_t offset_of(int64_t row) const { return static_cast<size_t>(row * row_stride); }
  void request_packing(Kernel& kernel) const;

  size_t input;
  Quant format;
  DType dtype;
  int64_t rows, columns, row_stride;
  size_t alignment;
};

std::vector<Weight> linear_weights(const Problem& problem);
/// Whether a Linear's gain and bias, where it has them, are float32.
bool has_float32_vectors(const Problem& problem);
/// "Q4_K Q4_K Q6_K"
std::string format_names(const std::vector<Weight>& weights);

/// Writes `rows` rows of a packed matrix, from the group at `source` on, as dense float16.
void unpack_rows(CudaStream& stream, const Weight& weight, const std::byte* source, int64_t rows, void* destination);

}  // namespace hotgraph::cuda
