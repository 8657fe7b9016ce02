#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/dtype.h"

// The C++ types of elements, for the kernels that are templates over them.

namespace hotgraph::cpu {

/// A 16-bit float in memory, which takes part in arithmetic as a float.
template <float (*kWiden)(uint16_t), uint16_t (*kNarrow)(float)>
class Half {
 public:
  explicit Half(float value) : bits_(kNarrow(value)) {}
  operator float() const { return kWiden(bits_); }

 private:
  uint16_t bits_;
};
using Float16 = Half<f16_to_float, float_to_f16>;
using BFloat16 = Half<bf16_to_float, float_to_bf16>;

/// The type in which arithmetic on T is done.
template <class T>
using Computed = std::conditional_t<std::is_class_v<T>, float, T>;

/// Gives visit.operator()<T>() for the type in which `dtype` is computed.
template <class Visit>
auto with_computed_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Bool: return visit.template operator()<bool>();
    case DType::U8: return visit.template operator()<uint8_t>();
    case DType::I8: return visit.template operator()<int8_t>();
    case DType::U16: return visit.template operator()<uint16_t>();
    case DType::I16: return visit.template operator()<int16_t>();
    case DType::U32: return visit.template operator()<uint32_t>();
    case DType::I32: return visit.template operator()<int32_t>();
    case DType::U64: return visit.template operator()<uint64_t>();
    case DType::I64: return visit.template operator()<int64_t>();
    case DType::F64: return visit.template operator()<double>();
    default: return visit.template operator()<float>();
  }
}

/// The same for the type in which it is stored.
template <class Visit>
auto with_stored_type(DType dtype, const Visit& visit) {
  if (dtype == DType::F16) return visit.template operator()<Float16>();
  if (dtype == DType::BF16) return visit.template operator()<BFloat16>();
  return with_computed_type(dtype, visit);
}

/// The same for a type of the element's size, for work that only moves elements.
template <class Visit>
auto with_type_of_size(size_t size, const Visit& visit) {
  switch (size) {
    case 1: return visit.template operator()<uint8_t>();
    case 2: return visit.template operator()<uint16_t>();
    case 4: return visit.template operator()<float>();
    default: return visit.template operator()<uint64_t>();
  }
}

template <class T>
bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

/// These two pass NaN on.
template <class T>
T maximum(T a, T b) {
  return a < b || is_nan(b) ? b : a;
}
template <class T>
T minimum(T a, T b) {
  return b < a || is_nan(b) ? b : a;
}

/// What `maximum` and `minimum` start from.
template <class T>
inline constexpr T kBottom =
    std::numeric_limits<T>::has_infinity ? static_cast<T>(-std::numeric_limits<double>::infinity())
                                         : std::numeric_limits<T>::min();
template <class T>
inline constexpr T kTop =
    std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();

/// These two wrap, and are logical on bool.
template <class T>
T plus(T a, T b) {
  return static_cast<T>(a + b);
}
template <class T>
T times(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a && b;
  } else {
    return static_cast<T>(a * b);
  }
}

}  // namespace hotgraph::cpu
