#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "base/dtype.h"

namespace hotgraph {

/// Maps the bits of an element of any type to an unsigned number of the same size, which rises in op::Sort's order.
class SortKey {
 public:
  SortKey(DType dtype, bool descending)
      : sign_(is_float(dtype) || is_signed_integer(dtype) ? uint64_t{1} << (8 * size_of(dtype) - 1) : 0),
        infinity_(infinity_of(dtype)),
        flipped_(descending ? ~uint64_t{0} >> (64 - 8 * size_of(dtype)) : 0) {}

  constexpr uint64_t operator()(uint64_t bits) const {
    if (infinity_ == 0) return bits ^ sign_ ^ flipped_;
    const uint64_t magnitude = bits & ~sign_;
    if (magnitude > infinity_) return (sign_ + infinity_ + 1) ^ flipped_;
    return (bits == magnitude ? sign_ + magnitude : sign_ - magnitude) ^ flipped_;
  }

 private:
  /// 0 for integers.
  static uint64_t infinity_of(DType dtype) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    switch (dtype) {
      case DType::F16: return float_to_f16(kInfinity);
      case DType::BF16: return float_to_bf16(kInfinity);
      case DType::F32: return std::bit_cast<uint32_t>(kInfinity);
      case DType::F64: return std::bit_cast<uint64_t>(double{kInfinity});
      default: return 0;
    }
  }

  uint64_t sign_, infinity_, flipped_;
};

/// A key with its position in the row, which breaks ties.
struct alignas(16) SortEntry {
  uint64_t key;
  int64_t position;

  friend constexpr bool operator<(const SortEntry& a, const SortEntry& b) {
    return a.key != b.key ? a.key < b.key : a.position < b.position;
  }
};

}  // namespace hotgraph
