#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/floats.cuh"

// Kernels that take every type are built three times, for the Number in which they compute: float, double, or int64_t
// for all integers and bool. The type in memory is an argument.

namespace hotgraph::cuda {

/// Gives `choose` a value of the Number for this type.
template <class Choose>
auto with_number(DType dtype, Choose choose) {
  if (dtype == DType::F64) return choose(double{});
  return is_float(dtype) ? choose(float{}) : choose(int64_t{});
}

template <DType... kTypes, class Body>
__device__ __forceinline__ void with_one_of(DType dtype, Body body) {
  (void)((dtype == kTypes && (body(std::integral_constant<DType, kTypes>{}), true)) || ...);
}

/// Calls `body` with the type as a constant. With the branch outside them, several loads can be in flight at once.
template <class Number, class Body>
__device__ __forceinline__ void with_stored_type(DType dtype, Body body) {
  using enum DType;
  if constexpr (std::is_same_v<Number, float>) {
    with_one_of<F32, F16, BF16>(dtype, body);
  } else if constexpr (std::is_same_v<Number, double>) {
    body(std::integral_constant<DType, F64>{});
  } else {
    with_one_of<I64, U64, I32, U32, I16, U16, I8, U8, Bool>(dtype, body);
  }
}

template <class Number>
__device__ __forceinline__ Number load_number(const void* base, DType dtype, int64_t index) {
  if constexpr (std::is_same_v<Number, float>) {
    return load_float(base, dtype, index);
  } else if constexpr (std::is_same_v<Number, double>) {
    return static_cast<const double*>(base)[index];
  } else {
    switch (dtype) {
      case DType::Bool: return static_cast<const uint8_t*>(base)[index] != 0;
      case DType::U8: return static_cast<const uint8_t*>(base)[index];
      case DType::I8: return static_cast<const int8_t*>(base)[index];
      case DType::U16: return static_cast<const uint16_t*>(base)[index];
      case DType::I16: return static_cast<const int16_t*>(base)[index];
      case DType::U32: return static_cast<const uint32_t*>(base)[index];
      case DType::I32: return static_cast<const int32_t*>(base)[index];
      default: return static_cast<const int64_t*>(base)[index];
    }
  }
}

/// A float goes to any float type, and an integer wraps to any integer type.
template <class Number>
__device__ __forceinline__ void store_number(void* base, DType dtype, int64_t index, Number value) {
  if constexpr (std::is_floating_point_v<Number>) {
    if (dtype == DType::F64) {
      static_cast<double*>(base)[index] = value;
    } else {
      store_float(base, dtype, index, static_cast<float>(value));
    }
  } else {
    switch (dtype) {
      case DType::Bool: static_cast<uint8_t*>(base)[index] = value != 0; break;
      case DType::U8:
      case DType::I8: static_cast<uint8_t*>(base)[index] = static_cast<uint8_t>(value); break;
      case DType::U16:
      case DType::I16: static_cast<uint16_t*>(base)[index] = static_cast<uint16_t>(value); break;
      case DType::U32:
      case DType::I32: static_cast<uint32_t*>(base)[index] = static_cast<uint32_t>(value); break;
      default: static_cast<int64_t*>(base)[index] = value;
    }
  }
}

/// Only floats come in vectors of more than one.
template <class Number, int N>
__device__ __forceinline__ void load_numbers(const void* base, DType dtype, int64_t index, Number (&values)[N]) {
  if constexpr (N == 1) {
    values[0] = load_number<Number>(base, dtype, index);
  } else {
    load_floats(base, dtype, index, values);
  }
}

template <class Number, int N>
__device__ __forceinline__ void store_numbers(void* base, DType dtype, int64_t index, const Number (&values)[N]) {
  if constexpr (N == 1) {
    store_number(base, dtype, index, values[0]);
  } else {
    store_floats(base, dtype, index, values);
  }
}

/// Integers wrap, which they may do only while unsigned.
template <class Number>
using Wrapping = std::conditional_t<std::is_integral_v<Number>, uint64_t, Number>;

template <class Number>
__device__ __forceinline__ Number add(Number a, Number b) {
  return static_cast<Number>(static_cast<Wrapping<Number>>(a) + static_cast<Wrapping<Number>>(b));
}

template <class Number>
__device__ __forceinline__ Number multiply(Number a, Number b) {
  return static_cast<Number>(static_cast<Wrapping<Number>>(a) * static_cast<Wrapping<Number>>(b));
}

/// Passes NaN on.
template <class Number>
__device__ __forceinline__ Number maximum(Number a, Number b) {
  return a > b || a != a ? a : b;
}

template <class Number>
__device__ __forceinline__ Number lowest() {
  if constexpr (std::is_integral_v<Number>) {
    return INT64_MIN;
  } else {
    return -INFINITY;
  }
}

/// Maps values so that the one that is wanted, the largest or the smallest, is their maximum(). It is its own inverse.
class Ranking {
 public:
  Ranking(DType dtype, bool smallest) : flipped_bits_((smallest ? -1 : 0) ^ (dtype == DType::U64 ? INT64_MIN : 0)) {}

  template <class Number>
  __device__ __forceinline__ Number operator()(Number value) const {
    if constexpr (std::is_integral_v<Number>) {
      return value ^ flipped_bits_;
    } else {
      return flipped_bits_ ? -value : value;
    }
  }

 private:
  int64_t flipped_bits_;
};

}  // namespace hotgraph::cuda
