#pragma once

#include "passes/passes.h"

// Each takes a sorted graph and leaves it sorted.

namespace hotgraph::passes {

void simplify(Builder& b);
void merge_common_subexpressions(Graph& graph);
void recognise_activations(Builder& b);
void recognise_norms(Builder& b);
void recognise_log_softmax(Builder& b);
void recognise_attention(Builder& b);
void decompose(Builder& b, const Target& target);
void fuse_epilogues(Builder& b);
void fuse_linear_epilogues(Builder& b);
void merge_projections(Builder& b);
void fuse_linear_prologues(Builder& b);
void join_across_views(Builder& b);
void fuse_maps(Graph& graph);
void choose_storage_types(Graph& graph, const Target& target);
void choose_layouts(Graph& graph, const Target& target);
void order_for_memory(Graph& graph);

}  // namespace hotgraph::passes
