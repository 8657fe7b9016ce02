#pragma once

#include <cstdint>

#include "hotgraph/types.h"

namespace hotgraph {

constexpr bool is_float(DType t) { return t >= DType::F16; }
constexpr bool is_half(DType t) { return t == DType::F16 || t == DType::BF16; }
constexpr bool is_integer(DType t) { return t != DType::Bool && !is_float(t); }
constexpr bool is_signed_integer(DType t) {
  return t == DType::I8 || t == DType::I16 || t == DType::I32 || t == DType::I64;
}

float f16_to_float(uint16_t bits);
float bf16_to_float(uint16_t bits);
/// Both round to nearest even and keep NaN.
uint16_t float_to_f16(float value);
uint16_t float_to_bf16(float value);
/// Converts a run of elements from one float type to another.
void convert_floats(void* destination, DType to, const void* source, DType from, int64_t count);

/// One element of any type. Floats use `real`; integers and bool use `integer`, with uint64 as its bit pattern.
struct Scalar {
  double real = 0;
  int64_t integer = 0;
};

/// The address needs no alignment. Both fields are filled, by truncation and saturation for floats.
Scalar load_scalar(const void* address, DType dtype);
void store_scalar(void* address, DType dtype, Scalar value);
Scalar real_scalar(double value);
inline Scalar integer_scalar(int64_t value) { return {static_cast<double>(value), value}; }

}  // namespace hotgraph
