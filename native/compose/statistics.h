#pragma once

#include "ir/builder.h"

namespace hotgraph::compose {

/// Gives each group of channels of each sample of x [N, C, ...] mean 0 and variance 1.
Value normalize_groups(Builder& b, Value x, int64_t groups, float epsilon);

// Reduced axes stay, with size 1.
Value variance_about(Builder& b, Value x, Value mean, const Dims& axes);
Value log_sum_exp(Builder& b, Value x, const Dims& axes);
/// The same, where the largest element is known to be 0.
Value log_sum_exp_of_shifted(Builder& b, Value shifted, const Dims& axes);

/// The result is float32 for 16-bit floats.
Value log_softmax(Builder& b, Value x, int axis);

}  // namespace hotgraph::compose
