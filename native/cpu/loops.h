#pragma once

#include "cpu/simd/routines.h"

namespace hotgraph::cpu {

/// The type in which a Map holds values of this type.
constexpr DType computed_type(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

/// The loop of an operation whose operands are computed as `type`, or null if it does not take that type.
Loop operation_loop(const Routines& simd, ScalarOp op, DType type);

/// The loop that casts between two different types. If one is a 16-bit float, the other must be float32.
Loop cast_loop(const Routines& simd, DType from, DType to);

/// Casts adjacent elements between any two types.
void convert(const Routines& simd, void* result, DType to, const void* source, DType from, int64_t count);

}  // namespace hotgraph::cpu
