#pragma once

#include <span>

#include "ir/graph.h"

namespace hotgraph {

/// How closely element types are held to the rules. Once storage types are chosen, one float may stand for another.
enum class FloatTypes : uint8_t { Exact, Interchangeable };

/// The type of an op's result, for every op but the leaves. Throws InputError if the inputs do not fit.
TensorType infer(const Op& op, std::span<const Value> inputs, FloatTypes floats = FloatTypes::Exact);

/// Checks a sorted graph against infer(). A failure is a fault in hotgraph, and throws Error.
void verify(const Graph& graph, FloatTypes floats);

}  // namespace hotgraph
