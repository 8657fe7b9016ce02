#pragma once

#include "ir/builder.h"

namespace hotgraph::compose {

/// NumPy's einsum, on operands of one type. They are multiplied from left to right.
Value einsum(Builder& b, std::string_view written, std::span<const Value> values);

}  // namespace hotgraph::compose
