#pragma once

#include "device/kernel.h"
#include "host/context.h"

namespace hotgraph::cuda {

/// For one token and a 16-bit cache.
Selection select_decode_attention(const Context& context, const Problem& problem);
/// For any number of tokens and any cache.
Selection select_prefill_attention(const Context& context, const Problem& problem);
Selection select_sample(const Context& context, const Problem& problem);

}  // namespace hotgraph::cuda
