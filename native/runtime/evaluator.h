#pragma once

#include <memory>

#include "device/backend.h"
#include "ir/constant.h"
#include "passes/passes.h"

namespace hotgraph::detail {

/// Folds constants with the CPU's own kernels, so that an op has one meaning at compile time and at run time.
Evaluator make_evaluator(std::shared_ptr<Backend> host);

Target target_for(Backend& backend, Precision precision);

}  // namespace hotgraph::detail
