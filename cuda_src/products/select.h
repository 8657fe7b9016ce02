#pragma once

#include "device/kernel.h"
#include "host/context.h"
#include "products/offer.h"

namespace hotgraph::cuda {

/// Those of the tiled kernels, Hopper's and cuBLASLt for a MatMul or a Conv.
Offers product_offers(const Context& context, const Problem& problem);
/// By their estimates, or under Problem::tune by their times.
Selection quickest_offer(const Context& context, const Problem& problem, Offers offers);

Selection select_product(const Context& context, const Problem& problem);
Selection select_gated_product(const Context& context, const Problem& problem);
Selection select_normed_conv(const Context& context, const Problem& problem);

}  // namespace hotgraph::cuda
