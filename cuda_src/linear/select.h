#pragma once

#include "device/kernel.h"
#include "host/context.h"

namespace hotgraph::cuda {

Selection select_lookup(const Context& context, const Problem& problem);
Selection select_matvec(const Context& context, const Problem& problem);
Selection select_linear_by_matmul(const Context& context, const Problem& problem);

}  // namespace hotgraph::cuda
