#pragma once

#include <bit>
#include <cstdint>

namespace hotgraph {

/// Division by a number that is fixed when a kernel is selected, as a multiplication and a shift (Granlund and
/// Montgomery, 1994): n / value is (high_half(n * multiplier) + n) >> shift, for n and value below 2^31.
struct FastDivisor {
  static constexpr int64_t kLimit = int64_t{1} << 31;

  FastDivisor() = default;
  explicit FastDivisor(int64_t divisor)
      : value(static_cast<uint32_t>(divisor)),
        shift(static_cast<uint32_t>(std::bit_width(value - 1))),
        multiplier(static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1)) {}

  uint32_t value = 1;
  uint32_t shift = 0;
  uint32_t multiplier = 1;
};

}  // namespace hotgraph
