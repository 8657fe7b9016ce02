#include "hopper/tensor_map.h"

#include "base/text.h"
#include "host/driver_function.h"

namespace hotgraph::cuda {
namespace {

constexpr int64_t kStrideUnit = 16;
constexpr int64_t kMaxStride = int64_t{1} << 40;
/// Coordinates are signed 32-bit numbers, and a box may overhang.
constexpr int64_t kMaxSize = int64_t{1} << 30;
constexpr int64_t kMaxWindowStride = 8;

}  // namespace

std::optional<TensorMap> TensorMap::over(const Operand& tensor) {
  const auto size = static_cast<int64_t>(size_of(tensor.dtype));
  if (tensor.alignment < kStrideUnit || (tensor.shape[-1] > 1 && tensor.strides[-1] != 1)) return std::nullopt;
  TensorMap map;
  map.element_ = size == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                 : size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                             : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  map.rank_ = tensor.rank();
  map.box_[0] = kSwizzleBytes / size;
  for (int i = 0; i < tensor.rank(); ++i) {
    const int64_t extent = tensor.shape[-1 - i];
    const int64_t stride = i > 0 && extent > 1 ? tensor.strides[-1 - i] * size : kStrideUnit;
    if (extent > kMaxSize || stride <= 0 || stride >= kMaxStride || stride % kStrideUnit != 0) return std::nullopt;
    map.sizes_.at(i) = extent;
    map.byte_strides_.at(i) = stride;
  }
  return map;
}

std::optional<TensorMap> TensorMap::boxes(const Operand& tensor, int row_axis, int rows) {
  std::optional<TensorMap> map = over(tensor);
  if (!map) return std::nullopt;
  map->row_axis_ = tensor.rank() - 1 - row_axis;
  map->set_rows(rows);
  return map;
}

std::optional<TensorMap> TensorMap::pixels(const Operand& image) {
  std::optional<TensorMap> map = over(image);
  if (map) map->windowed_ = true;
  return map;
}

std::optional<TensorMap> TensorMap::windows(const Operand& image, const WindowGeometry& g) {
  const bool deep = image.rank() == 5;
  Operand dense = image;
  dense.shape =
      deep ? Shape{g.batch, g.in[0], g.in[1], g.in[2], g.in_channels} : Shape{g.batch, g.in[1], g.in[2], g.in_channels};
  dense.strides = row_major(dense.shape);
  std::optional<TensorMap> map = pixels(dense);
  if (!map) return std::nullopt;

  // The corners say how far the first and the last window's origins lie from the image's first and last pixels.
  const int64_t limit = map->corner_limit();
  for (size_t i = 0; i + 2 < map->rank_; ++i) {
    const size_t axis = 2 - i;
    const int64_t reach = (g.size.at(axis) - 1) * g.dilations.at(axis);
    const int64_t first = -g.pad_before.at(axis);
    const int64_t last = g.pad_after.at(axis) - reach;
    if (std::min(first, last) < -limit || std::max(first, last) >= limit || reach >= 2 * limit ||
        g.strides.at(axis) > kMaxWindowStride) {
      return std::nullopt;
    }
    map->first_corner_.at(i) = static_cast<int>(first);
    map->last_corner_.at(i) = static_cast<int>(last);
    map->steps_.at(i + 1) = g.strides.at(axis);
  }
  return map;
}

CUtensorMap TensorMap::at(const void* address) const {
  static const auto encode_boxes = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  static const auto encode_windows = driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  CUtensorMap map;
  const auto encode = [&](auto function, auto... box) {
    return function(&map, element_, rank_, const_cast<void*>(address), sizes_.data(), &byte_strides_[1], box...,
                    steps_.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  const CUresult status = windowed_
                              ? encode(encode_windows, first_corner_.data(), last_corner_.data(), box_[0], box_[1])
                              : encode(encode_boxes, box_.data());
  if (status != CUDA_SUCCESS) fail<DeviceError>("CUDA failed while describing a tensor: driver error ", int{status});
  return map;
}

}  // namespace hotgraph::cuda
