#include <array>

#include "formats/onnx/ops/features.h"

namespace hotgraph::onnx {
namespace {

/// How often each of the n-grams [count, n] occurs in the rows of x, with its items `gap` apart.
Value occurrences(Builder& b, Value x, Value grams, int64_t gap) {
  const int64_t count = grams->shape[0], length = grams->shape[1], starts = x->shape[1] - (length - 1) * gap;
  Value found = b.scalar(1, DType::Bool);
  for (int64_t i = 0; i < length; ++i) {
    Value items = b.reshape(b.slice(x, 1, i * gap, starts), {x->shape[0], 1, starts});
    found = b.map(ScalarOp::And, {found, b.map(ScalarOp::Equal, {items, b.slice(grams, 1, i, 1)})});
  }
  return b.reshape(b.reduce(Reduction::Sum, b.cast(found, DType::F32), {2}), {x->shape[0], count});
}

Value tf_idf_vectorizer(Builder& b, const Call& c) {
  Value x = as_samples(b, c[0], DType::I64), pool = vector_of(b, c.node.integers("pool_int64s"));
  const std::span<const int64_t> firsts = c.node.integers("ngram_counts"), columns = c.node.integers("ngram_indexes");
  if (firsts.empty() || columns.empty()) fail<ModelError>("it has no n-grams");
  std::vector<Value> counts;
  for (int64_t length = 1; length <= std::ssize(firsts); ++length) {
    const int64_t first = bounded(firsts[length - 1], 0, "ngram_counts");
    const int64_t items =
        (length < std::ssize(firsts) ? bounded(firsts[length], first, "ngram_counts") : pool->count()) - first;
    if (items == 0) continue;
    Value grams = b.reshape(b.slice(pool, 0, first, items), {items / length, length});
    const bool counted = length >= c.node.integer("min_gram_length") && length <= c.node.integer("max_gram_length");
    const int64_t skips = length == 1 ? 0 : c.node.integer("max_skip_count");
    Value sum = filled(b, 0, DType::F32, {x->shape[0], grams->shape[0]});
    for (int64_t gap = 1; counted && gap - 1 <= skips && (length - 1) * gap < x->shape[1]; ++gap) {
      sum = b.add(sum, occurrences(b, x, grams, gap));
    }
    counts.push_back(sum);
  }
  Value found = b.concat(std::move(counts), 1);
  const std::string_view mode = c.node.text("mode");
  if (mode == "IDF") found = b.map(ScalarOp::Min, found, 1);
  if (mode != "TF" && !c.node.reals("weights").empty()) found = b.mul(found, vector_of(b, c.node.reals("weights")));
  const Shape shape{x->shape[0], bounded(std::ranges::max(columns), 0, "ngram_indexes") + 1};
  Value y = b.scatter(filled(b, 0, DType::F32, shape), b.broadcast(vector_of(b, columns), found->shape), found, 1,
                      op::Scatter::Kind::Add);
  return c[0]->rank() == 1 ? b.reshape(y, {shape[1]}) : y;
}

std::string lacking_in_vectorizer(const NodeProto& node) {
  return node.has("pool_strings") ? "strings" : unless_one_of(node, "mode", {"TF", "IDF", "TFIDF"});
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "TfIdfVectorizer", .lower = tf_idf_vectorizer, .lacking = lacking_in_vectorizer},
});

}  // namespace

std::span<const Operator> ngram_operators() { return kOperators; }

}  // namespace hotgraph::onnx
