#include <array>
#include <cmath>

#include "compose/rotary.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

/// [batch, heads, length, size], from that or from [batch, length, heads * size].
Value split_heads(Builder& b, const Call& c, Value x, std::string_view heads_attribute) {
  require_rank(x, 3, 4);
  if (x->rank() == 4) return x;
  const int64_t heads = bounded(c.node.integer(heads_attribute), 1, heads_attribute);
  return b.swap_axes(b.reshape(x, {x->shape[0], x->shape[1], heads, x->shape[2] / heads}), 1, 2);
}

/// Undoes split_heads() for the result, if the first input needed it.
Value join_heads(Builder& b, const Call& c, Value y) {
  if (c[0]->rank() == 4) return y;
  return b.reshape(b.swap_axes(y, 1, 2), {y->shape[0], y->shape[2], y->shape[1] * y->shape[3]});
}

Value after_past(Builder& b, Value past, Value x) { return past ? b.concat({past, x}, 2) : x; }

/// The mask as a bias. Keys beyond its end are hidden.
Value bias_from(Builder& b, Value mask, int64_t keys) {
  require_rank(mask, 1, 4);
  if (mask->dtype == DType::Bool) mask = b.where(mask, b.scalar(0, DType::F32), b.scalar(-kInfinity, DType::F32));
  if (!is_float(mask->dtype)) mask = b.cast(mask, DType::F32);
  const int64_t missing = std::max<int64_t>(keys - mask->shape[-1], 0);
  return padded(b, mask, mask->rank() - 1, 0, missing, b.scalar(-kInfinity, mask->dtype));
}

Value attention(Builder& b, const Call& c) {
  Value q = split_heads(b, c, c[0], "q_num_heads");
  Value k = after_past(b, c.optional(4), split_heads(b, c, c[1], "kv_num_heads"));
  Value v = after_past(b, c.optional(5), split_heads(b, c, c[2], "kv_num_heads"));
  c.give(1, k);
  c.give(2, v);

  const int64_t queries = q->shape[2], keys = k->shape[2], past = c.optional(4) ? c[4]->shape[2] : 0;
  Value bias = c.optional(3) ? bias_from(b, c[3], keys) : nullptr;
  bool causal = c.node.flag("is_causal");
  if (causal && past + queries != keys) {
    // The diagonal starts where the past ends, and the op's own ends at the last key.
    Value last_seen = along_axis(b, b.add(b.iota(queries), static_cast<double>(past)), 0, 2);
    if (!bias) bias = b.scalar(0, DType::F32);
    bias = b.where(less(b, last_seen, b.iota(keys)), b.scalar(-kInfinity, bias->dtype), bias);
    causal = false;
  }
  const float scale = c.node.real("scale", 1 / std::sqrt(static_cast<float>(q->shape[3])));
  return join_heads(b, c, b.attention(q, k, b.cast(v, q->dtype), bias, {scale, causal, true}));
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
  if (node.real("softcap", 0) != 0) return "softcap";
  if (node.integer("left_window_size", -1) >= 0 || node.integer("right_window_size", -1) >= 0) return "a window";
  if (node.has_input(6)) return "nonpad_kv_seqlen";
  return node.has_output(3) ? "the qk_matmul_output output" : "";
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "Attention", .lower = attention, .inputs = {3, 7}, .most_outputs = 4, .lacking = lacking_in_attention},
    {"RotaryEmbedding", rotary_embedding, {3, 4}},
});

}  // namespace

std::span<const Operator> attention_operators() { return kOperators; }

}  // namespace hotgraph::onnx
