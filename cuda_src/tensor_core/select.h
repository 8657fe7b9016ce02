#pragma once

#include "device/kernel.h"
#include "host/context.h"

namespace hotgraph::cuda {

Selection select_tiled_matmul(const Context& context, const Problem& problem);
Selection select_tiled_conv(const Context& context, const Problem& problem);
Selection select_flash_attention(const Context& context, const Problem& problem);

}  // namespace hotgraph::cuda
