#pragma once

#include "device/kernel.h"
#include "host/context.h"

namespace hotgraph::cuda {

Selection select_cublaslt_matmul(const Context& context, const Problem& problem);

}  // namespace hotgraph::cuda
