#pragma once

#include "passes/passes.h"

namespace hotgraph::passes {

inline bool is_convolution(const Node& node) {
  const auto* product = node.as<op::IntegerProduct>();
  return node.is<op::Conv>() || (product != nullptr && product->window);
}

inline bool is_row_norm(const Node& node) { return node.is<op::Norm>() && node.as<op::Norm>()->groups == 0; }

// Each of these takes a sorted graph and leaves it sorted.

void keep_weights_quantized(Builder& b);
void simplify(Builder& b);
void merge_common_subexpressions(Graph& graph);
void recognise_activations(Builder& b);
void recognise_norms(Builder& b);
void recognise_log_softmax(Builder& b);
void recognise_attention(Builder& b);
void decompose(Builder& b, const Target& target);
void fuse_epilogues(Builder& b);
void keep_activations_quantized(Builder& b, const Target& target);
void fuse_linear_epilogues(Builder& b);
void merge_projections(Builder& b);
void fuse_linear_prologues(Builder& b);
void join_across_views(Builder& b);
void fuse_maps(Graph& graph, const Target& target);
void choose_storage_types(Graph& graph, const Target& target);
void choose_layouts(Graph& graph, const Target& target);
void order_for_memory(Graph& graph);
void combine_steps(Builder& b, const Target& target);

}  // namespace hotgraph::passes
