#pragma once

#include "device/kernel.h"
#include "host/context.h"

namespace hotgraph::cuda {

/// For a Norm with `groups`, whose tensors hold floats of up to 32 bits.
Selection select_group_norm(const Context& context, const Problem& problem);

}  // namespace hotgraph::cuda
