#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "plan/plan.h"
#include "runtime/runtime.h"

namespace hotgraph::detail {

/// Less than this is on the device sooner without pinned memory and threads.
inline constexpr size_t kLeastConveyedBytes = size_t{8} << 20;

/// Puts weights on a GPU. Up to `threads` threads pack them, a part at a time, into a small ring of pinned memory,
/// from which the parts before are being copied meanwhile. No copy is left running when this returns or throws.
///
/// The caller's thread does the rest, in the weights' order. `place` gives a weight's memory, which no queued work may
/// use, and `advance` is told the size of each part that has been sent.
void convey(Runtime& runtime, std::span<const ConstantUse* const> weights, int threads,
            const std::function<Address(size_t weight)>& place, const std::function<void(size_t bytes)>& advance);

}  // namespace hotgraph::detail
