#include <array>
#include <cmath>

#include "compose/attention.h"
#include "compose/rotary.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

/// [batch, heads, length, size], from that or from [batch, length, heads * size].
Value split_heads(Builder& b, const Call& c, Value x, std::string_view heads_attribute) {
  require_rank(x, 3, 4);
  if (x->rank() == 4) return x;
  return compose::split_heads(b, x, bounded(c.node.integer(heads_attribute), 1, heads_attribute));
}

/// Undoes split_heads() for the result, if the first input needed it.
Value join_heads(Builder& b, const Call& c, Value y) { return c[0]->rank() == 4 ? y : compose::join_heads(b, y); }

Value after_past(Builder& b, Value past, Value x) { return past ? b.concat({past, x}, 2) : x; }

/// The mask as a bias. Keys beyond its end are hidden.
Value bias_from(Builder& b, Value mask, int64_t keys) {
  require_rank(mask, 1, 4);
  if (mask->dtype == DType::Bool) mask = b.where(mask, b.scalar(0, DType::F32), b.scalar(-kInfinity, DType::F32));
  if (!is_float(mask->dtype)) mask = b.cast(mask, DType::F32);
  const int64_t missing = std::max<int64_t>(keys - mask->shape[-1], 0);
  return padded(b, mask, mask->rank() - 1, 0, missing, b.scalar(-kInfinity, mask->dtype));
}

/// The node's mask, its window and, if `causal`, the future, as one bias. Null if nothing is hidden.
Value bias_of(Builder& b, const Call& c, const Shape& scores, bool causal) {
  const int64_t queries = scores[2], keys = scores[3];
  Value bias = c.optional(3) ? bias_from(b, c[3], keys) : nullptr;
  Value first = b.scalar(integer_scalar(c.optional(4) ? c[4]->shape[2] : 0), DType::I64);
  if (c.optional(6)) {
    if (c[6]->shape != Shape{scores[0]}) {
      fail<InputError>("nonpad_kv_seqlen ", c[6]->type(), " does not fit a batch of ", scores[0]);
    }
    Value lengths = along_axis(b, b.cast(c[6], DType::I64), 0, 4);
    bias = compose::masked_outside(b, bias, b.sub(lengths, 1), keys, {.after = 0});
    if (!c.optional(4)) first = b.sub(lengths, static_cast<double>(queries));
  }
  const compose::Band band{c.node.integer("left_window_size", -1),
                           causal ? 0 : c.node.integer("right_window_size", -1)};
  return compose::masked_outside(b, bias, b.add(first, along_axis(b, b.iota(queries), 0, 2)), keys, band);
}

Value attention(Builder& b, const Call& c) {
  Value q = split_heads(b, c, c[0], "q_num_heads");
  Value k = after_past(b, c.optional(4), split_heads(b, c, c[1], "kv_num_heads"));
  Value v = after_past(b, c.optional(5), split_heads(b, c, c[2], "kv_num_heads"));
  c.give(1, k);
  c.give(2, v);

  const Shape scores = with_extent(q->shape, 3, k->shape[2]);
  const double scale = c.node.has("scale") ? c.node.real("scale") : 1 / std::sqrt(static_cast<double>(q->shape[3]));
  const float softcap = c.node.real("softcap", 0);
  const bool causal = c.node.flag("is_causal");
  if (softcap != 0 || c.node.has_output(3)) {
    const auto steps = compose::attention_steps(b, q, k, v, bias_of(b, c, scores, causal), scale, softcap);
    const std::array shown{steps.scaled, steps.capped, steps.biased, steps.weights};
    c.give(3, b.cast(shown.at(c.node.integer("qk_matmul_output_mode", 0)), q->dtype));
    if (softcap != 0) return join_heads(b, c, b.cast(steps.result, q->dtype));
  }
  // The diagonal starts where the past ends, and the op's own ends at the last key.
  const bool own_diagonal = causal && !c.optional(6) && scores[2] == c[1]->shape[-2];
  Value bias = bias_of(b, c, scores, causal && !own_diagonal);
  return join_heads(b, c,
                    b.attention(q, k, b.cast(v, q->dtype), bias, {static_cast<float>(scale), own_diagonal, true}));
}

Value rotary_embedding(Builder& b, const Call& c) {
  Value x = split_heads(b, c, c[0], "num_heads");
  const int64_t size = x->shape[3], written = c.node.integer("rotary_embedding_dim", 0);
  const int64_t rotated = written == 0 ? size : written, pairs = rotated / 2;
  if (rotated < 0 || rotated > size || rotated % 2 != 0) {
    fail<InputError>("cannot rotate ", rotated, " elements of a head of size ", size);
  }
  const auto angles = [&](Value cache) {
    if (c.optional(3)) cache = b.gather(cache, c[3], 0);
    require_rank(cache, 3, 3);
    return b.reshape(b.slice(cache, 2, 0, pairs), {cache->shape[0], 1, cache->shape[1], pairs});
  };
  return join_heads(b, c, compose::rotary(b, x, angles(c[1]), angles(c[2]), c.node.flag("interleaved")));
}

std::string lacking_in_attention(const NodeProto& node) {
  const int64_t mode = node.integer("qk_matmul_output_mode", 0);
  return mode >= 0 && mode <= 3 ? "" : cat("qk_matmul_output_mode=", mode);
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "Attention", .lower = attention, .inputs = {3, 7}, .most_outputs = 4, .lacking = lacking_in_attention},
    {"RotaryEmbedding", rotary_embedding, {3, 4}},
});

}  // namespace

std::span<const Operator> attention_operators() { return kOperators; }

}  // namespace hotgraph::onnx
