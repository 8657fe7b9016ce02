#pragma once

#include "device/kernel.h"
#include "host/context.h"

// Kernels made of instructions that only sm_90 has: wgmma, and the tensor memory accelerator (TMA).

namespace hotgraph::cuda {

Selection select_fp8_matmul(const Context& context, const Problem& problem);
Selection select_hopper_matmul(const Context& context, const Problem& problem);
Selection select_hopper_conv(const Context& context, const Problem& problem);
Selection select_hopper_attention(const Context& context, const Problem& problem);

inline constexpr const char* kNeedsHopper = "Hopper's kernels need sm_90";

}  // namespace hotgraph::cuda
