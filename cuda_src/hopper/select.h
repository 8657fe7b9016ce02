#pragma once

#include "device/kernel.h"
#include "hopper/column_factors.h"
#include "host/context.h"
#include "products/offer.h"

// Kernels made of instructions that only sm_90 has: wgmma, and the tensor memory accelerator (TMA).

namespace hotgraph::cuda {

void offer_fp8_matmul(const Context& context, const Problem& problem, Offers& offers,
                      const ColumnFactors& factors = {});
void offer_hopper_product(const Context& context, const Problem& problem, Offers& offers,
                          const ColumnFactors& factors = {});
void offer_few_channel_convolution(const Context& context, const Problem& problem, Offers& offers);
Selection select_packed_linear(const Context& context, const Problem& problem);
Selection select_hopper_attention(const Context& context, const Problem& problem);

}  // namespace hotgraph::cuda
