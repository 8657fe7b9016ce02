#pragma once

#include "cpu/kernels.h"

namespace hotgraph::cpu {

inline void activate(const Routines& simd, op::Activation activation, float* values, int64_t count) {
  if (activation != op::Activation::None)
    simd.finish({values, 0, nullptr, nullptr, {.activation = activation}}, values, 0, 1, count);
}

/// For a Norm with `groups`, whose tensors hold floats of up to 32 bits.
std::unique_ptr<Kernel> group_norm(Context context, const Problem& problem, const op::Norm& norm);

}  // namespace hotgraph::cpu
