#pragma once

#include <cuda.h>

#include <array>
#include <optional>

#include "device/geometry.h"

namespace hotgraph::cuda {

/// TMA copies rows of this many bytes, and swizzles each eight of them as wgmma reads them.
inline constexpr int kSwizzleBytes = 128;

/// How TMA copies boxes of a tensor, given everything but the address. What lies outside the tensor reads as zeros.
class TensorMap {
 public:
  /// Boxes of `rows` entries of `row_axis`, by kSwizzleBytes of the last axis. A kernel gives coordinates innermost
  /// first. Empty if TMA cannot read this layout.
  static std::optional<TensorMap> boxes(const Operand& tensor, int row_axis, int rows);
  /// One tap of the windows of consecutive output pixels, by kSwizzleBytes of the channels, from a
  /// channels-last image. It has five axes for a window with a depth, and otherwise four.
  static std::optional<TensorMap> windows(const Operand& image, const WindowGeometry& geometry);

  /// Consecutive pixels of an image [N, H, W, C] with any strides, by kSwizzleBytes of the channels.
  static std::optional<TensorMap> pixels(const Operand& image);

  void set_rows(int rows) { box_.at(row_axis_) = rows; }

  /// For windows: each line has this many of them.
  void set_width(int width) { last_corner_[0] = first_corner_[0] + width - static_cast<int>(sizes_[1]); }
  /// Whether TMA allows that.
  bool takes_width(int width) const { return first_corner_[0] + width - static_cast<int>(sizes_[1]) < corner_limit(); }

  int rank() const { return static_cast<int>(rank_); }
  CUtensorMap at(const void* address) const;

 private:
  static constexpr size_t kMaxAxes = 5;
  static std::optional<TensorMap> over(const Operand& tensor);
  int corner_limit() const { return rank_ == kMaxAxes ? 16 : 128; }

  // Axes run innermost first.
  CUtensorMapDataType element_{};
  cuuint32_t rank_ = 0;
  size_t row_axis_ = 1;
  std::array<cuuint64_t, kMaxAxes> sizes_{}, byte_strides_{};
  std::array<cuuint32_t, kMaxAxes> box_{1, 1, 1, 1, 1}, steps_{1, 1, 1, 1, 1};
  bool windowed_ = false;
  std::array<int, 3> first_corner_{}, last_corner_{};
};

}  // namespace hotgraph::cuda
