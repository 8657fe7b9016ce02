#pragma once

#include "plan/plan.h"
#include "runtime/runtime.h"

// What SessionOptions::checks adds to a run.

namespace hotgraph::detail {

/// Fills memory with bytes that read as NaN in every float type.
void poison(Stream& stream, Address start, size_t bytes);

/// Launches one step into poisoned memory, and throws if it writes past its result or its scratch.
void launch_with_checks(Runtime& runtime, Stream& stream, const Plan& plan, size_t index, const Arguments& arguments);

}  // namespace hotgraph::detail
