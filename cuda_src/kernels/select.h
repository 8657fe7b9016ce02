#pragma once

#include "device/kernel.h"
#include "host/context.h"

// The candidates in this folder. Each gives a kernel, or the reason why it has none.

namespace hotgraph::cuda {

Selection select_iota(const Context& context, const Problem& problem);
Selection select_reduce(const Context& context, const Problem& problem);
Selection select_scan(const Context& context, const Problem& problem);
Selection select_sort(const Context& context, const Problem& problem);
Selection select_suppress(const Context& context, const Problem& problem);
Selection select_gather(const Context& context, const Problem& problem);
Selection select_scatter(const Context& context, const Problem& problem);
Selection select_tick(const Context& context, const Problem& problem);
Selection select_recurrence(const Context& context, const Problem& problem);
Selection select_half_max_pool(const Context& context, const Problem& problem);
Selection select_pool(const Context& context, const Problem& problem);
Selection select_region_pool(const Context& context, const Problem& problem);
Selection select_reinterpret(const Context& context, const Problem& problem);
Selection select_norm(const Context& context, const Problem& problem);
Selection select_rotated_norm(const Context& context, const Problem& problem);
Selection select_softmax(const Context& context, const Problem& problem);
Selection select_one_row_product(const Context& context, const Problem& problem);
Selection select_general_matmul(const Context& context, const Problem& problem);
Selection select_depthwise_conv(const Context& context, const Problem& problem);
Selection select_direct_conv(const Context& context, const Problem& problem);
Selection select_general_attention(const Context& context, const Problem& problem);

/// Any one of the precompiled kernels, for asking the driver which architecture's code it loaded.
const void* probe_kernel();

}  // namespace hotgraph::cuda
