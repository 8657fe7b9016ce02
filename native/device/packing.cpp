#include "device/packing.h"

#include <cstring>

#include "base/text.h"
#include "device/parts.h"

namespace hotgraph {
namespace {

/// Where a weight is transposed, this many rows use whole cache lines of it.
constexpr size_t kRowsInGrain = 32;

HostTensor permuted(HostTensor tensor, const Dims& order) {
  tensor.shape = tensor.shape.permuted(order);
  tensor.strides = tensor.strides.permuted(order);
  return tensor;
}

/// Converts in the order of the source's memory, so that a transposed weight is transposed only once, and narrow.
HostTensor in_type(const HostTensor& source, DType dtype) {
  if (source.dtype == dtype) return source;
  const Dims order = memory_order(source.shape, source.strides);
  return permuted(permuted(source, order).converted(dtype), inverse_order(order));
}

/// Axis order[0] numbers the rows, and the others run along each row.
Packing pack_rows(std::string_view form, const Operand& weight, const Dims& order) {
  const DType dtype = weight.dtype;
  const int64_t count = weight.shape[order[0]];
  const int64_t length = weight.count() / count;
  const size_t used_bytes = static_cast<size_t>(length) * size_of(dtype);
  const size_t row_bytes = static_cast<size_t>(packed_row_length(length)) * size_of(dtype);

  auto write = [=](const HostTensor& source, size_t first, size_t end, std::byte* destination) {
    if (first == end) return;
    const auto row = [=](size_t at) { return static_cast<int64_t>(at / row_bytes); };
    const HostTensor rows = in_type(rows_of(permuted(source, order), row(first), row(end)), dtype);
    Strides strides = row_major(rows.shape);
    strides[0] = packed_row_length(length);
    copy_strided(destination, strides, rows.data, rows.strides, rows.shape, size_of(dtype));
    for (size_t at = 0; at < end - first; at += row_bytes) {
      std::memset(destination + at + used_bytes, 0, row_bytes - used_bytes);
    }
  };
  const size_t bytes = static_cast<size_t>(count) * row_bytes;
  return {op::kWeight, cat(form, ' ', dtype), bytes, {}, std::move(write), kRowsInGrain * row_bytes};
}

}  // namespace

Packing pack_matmul_weight(const Operand& b) { return pack_rows("rows", b, {1, 0}); }

Packing pack_conv_weight(const Operand& w) { return pack_rows("rows", w, channels_last(w.rank())); }

Packing pack_depthwise_weight(const Operand& w) {
  return pack_rows("taps", w, Dims::axes(w.rank()).sub(1, w.rank()) + Dims{0});
}

Packing pack_bias(const Operand& bias, DType dtype) {
  const size_t bytes = static_cast<size_t>(bias.count()) * size_of(dtype);
  auto write = [=](const HostTensor& source, std::byte* destination) {
    std::memcpy(destination, source.converted(dtype).data, bytes);
  };
  return {op::kBias, cat("vector ", dtype), bytes, std::move(write)};
}

}  // namespace hotgraph
