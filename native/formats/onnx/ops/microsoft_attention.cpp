// The attention operators of com.microsoft. Heads are [batch, heads, length, size] throughout.

#include <array>
#include <cmath>

#include "compose/attention.h"
#include "compose/rotary.h"
#include "formats/onnx/ops/microsoft.h"
#include "formats/onnx/ops/quantized.h"

namespace hotgraph::onnx {
namespace {

using compose::join_heads;
using compose::split_heads;

struct Heads {
  Value q, k, v;
};

int64_t heads_of(const Call& c, std::string_view attribute = "num_heads") {
  return bounded(c.node.integer(attribute), 1, attribute);
}

/// One entry of an axis, without that axis.
Value entry(Builder& b, Value x, int axis, int64_t index) {
  Shape shape = x->shape;
  shape.erase(axis);
  return b.reshape(b.slice(x, axis, index, 1), shape);
}

/// A vector with a value for each sequence, as int64 that broadcasts to the scores.
Value per_sequence(Builder& b, Value x, int64_t batch) { return b.cast(b.reshape(x, {batch, 1, 1, 1}), DType::I64); }

float scale_of(const Call& c, Value q) {
  const float scale = c.node.real("scale", 0);
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(q->shape[3]));
}

// ---- Attention, QAttention and MultiHeadAttention

/// Which keys are seen, by a mask in any of its forms.
Value seen_keys(Builder& b, Value mask, const Heads& x) {
  const int64_t batch = x.q->shape[0], queries = x.q->shape[2], keys = x.k->shape[2];
  require_rank(mask, 1, 4);
  if (mask->rank() > 1) {
    if (mask->rank() == 4) mask = b.slice(b.slice(mask, 2, keys - queries, queries), 3, 0, keys);
    const Shape shape{mask->shape[0], 1, mask->rank() == 2 ? 1 : mask->shape[-2], mask->shape[-1]};
    return b.map(ScalarOp::Less, 0, b.reshape(mask, shape));
  }
  const int64_t count = mask->count();
  if (count != batch && count != 2 * batch && count != 3 * batch + 2) {
    fail<InputError>("the mask ", mask->type(), " does not fit a batch of ", batch);
  }
  const auto part = [&](int64_t index) { return per_sequence(b, b.slice(mask, 0, index * batch, batch), batch); };
  Value seen = less(b, b.iota(keys), part(0));
  return count == 2 * batch ? b.map(ScalarOp::And, {seen, b.map(ScalarOp::LessEqual, {part(1), b.iota(keys)})}) : seen;
}

/// The first `past` keys come before the first query.
Value attend(Builder& b, const Call& c, const Heads& x, int64_t past, Value mask, Value bias) {
  if (mask) {
    Value penalty = b.where(seen_keys(b, mask, x), b.scalar(0, DType::F32),
                            b.scalar(c.node.real("mask_filter_value", -10000), DType::F32));
    bias = bias ? b.add(b.cast(bias, DType::F32), penalty) : penalty;
  }
  const bool causal = c.node.flag("unidirectional") && x.q->shape[2] > 1;
  if (causal && past + x.q->shape[2] != x.k->shape[2]) {
    fail<UnsupportedError>("unidirectional attention needs as many new keys as queries");
  }
  return join_heads(b, b.attention(x.q, x.k, x.v, bias, {scale_of(c, x.q), causal}));
}

/// `projected` has the queries, keys and values side by side, and `past` the keys and values stacked.
Value self_attention(Builder& b, const Call& c, Value projected, Value mask, Value past, Value bias) {
  require_rank(projected, 3, 3);
  const std::span<const int64_t> written = c.node.integers("qkv_hidden_sizes");
  const Dims sizes = written.empty() ? Dims::filled(3, projected->shape[2] / 3) : Dims(written);
  for (const int64_t size : sizes) bounded(size, 1, "qkv_hidden_sizes");
  if (sizes.size() != 3 || sizes[0] + sizes[1] + sizes[2] != projected->shape[2]) {
    fail<InputError>("cannot cut queries, keys and values of sizes ", sizes, " from ", projected->type());
  }
  const auto part = [&](int64_t start, int64_t size) {
    return split_heads(b, b.slice(projected, 2, start, size), heads_of(c));
  };
  Heads x{part(0, sizes[0]), part(sizes[0], sizes[1]), part(sizes[0] + sizes[1], sizes[2])};
  if (past) {
    require_rank(past, 5, 5);
    x.k = b.concat({entry(b, past, 0, 0), x.k}, 2);
    x.v = b.concat({entry(b, past, 0, 1), x.v}, 2);
  }
  if (c.node.has_output(1)) {
    c.give(1, b.concat({b.reshape(x.k, Shape{1} + x.k->shape), b.reshape(x.v, Shape{1} + x.v->shape)}, 0));
  }
  return attend(b, c, x, past ? past->shape[3] : 0, mask, bias);
}

Value attention(Builder& b, const Call& c) {
  Value projected = b.matmul(c[0], c[1]);
  if (c.optional(2)) projected = b.add(projected, c[2]);
  return self_attention(b, c, projected, c.optional(3), c.optional(4), c.optional(5));
}

Value quantized_attention(Builder& b, const Call& c) {
  Value projected = compose::integer_matmul(b, {c[0], c.optional(6)}, {c[1], c.optional(7)}, nullptr,
                                            b.mul(scale_at(b, c, 3), scale_at(b, c, 4)));
  return self_attention(b, c, b.add(b.cast(projected, c[2]->dtype), c[2]), c.optional(5), c.optional(8), nullptr);
}

Value multi_head_attention(Builder& b, const Call& c) {
  int64_t used = 0;
  // Gives the next of q, k and v with its part of the bias. One that is already in heads has had it.
  const auto next = [&](Value x, int64_t packed_at) {
    if (x->rank() == 4) return x;
    if (x->rank() == 5) x = b.reshape(entry(b, x, 3, packed_at), {x->shape[0], x->shape[1], x->shape[2] * x->shape[4]});
    require_rank(x, 3, 3);
    if (Value bias = c.optional(3)) {
      x = b.add(x, c.derived_from({3}, [&] { return b.slice(bias, 0, used, x->shape[2]); }));
    }
    used += x->shape[2];
    return split_heads(b, x, heads_of(c));
  };
  const bool all_packed = c[0]->rank() == 5;
  Value keys = all_packed ? c[0] : c[1];
  Heads x{next(c[0], 0), next(keys, all_packed ? 1 : 0), next(keys->rank() == 5 ? keys : c[2], all_packed ? 2 : 1)};
  if (c.optional(6)) {
    x.k = b.concat({c[6], x.k}, 2);
    x.v = b.concat({c[7], x.v}, 2);
  }
  c.give(1, x.k);
  c.give(2, x.v);
  return attend(b, c, x, c.optional(6) ? c[6]->shape[2] : 0, c.optional(4), c.optional(5));
}

// ---- RotaryEmbedding and GroupQueryAttention

/// The positions are [batch or 1, length], and the tables have a row of angles for each position.
Value rotated(Builder& b, Value x, Value positions, Value cos, Value sin, int64_t pairs, bool interleaved) {
  require_rank(positions, 2, 2);
  const auto angles = [&](Value table) {
    require_rank(table, 2, 2);
    return b.reshape(b.slice(b.gather(table, positions, 0), 2, 0, pairs),
                     {positions->shape[0], 1, positions->shape[1], pairs});
  };
  return compose::rotary(b, x, angles(cos), angles(sin), interleaved);
}

/// The positions [n, length] that count on from each of n starts.
Value counted_from(Builder& b, Value starts, int64_t length) {
  return b.add(b.cast(b.reshape(starts, {starts->count(), 1}), DType::I64), b.iota(length));
}

Value rotary_embedding(Builder& b, const Call& c) {
  Value x = c[0];
  require_rank(x, 3, 4);
  require_rank(c[2], 2, 2);
  const int64_t written = bounded(c.node.integer("rotary_embedding_dim", 0), 0, "rotary_embedding_dim");
  const int64_t pairs = bounded(written != 0 ? written / 2 : c[2]->shape[1], 1, "the number of angles");
  if (x->rank() == 3) {
    x = split_heads(
        b, x, c.node.integer("num_heads", 0) != 0 ? heads_of(c) : std::max<int64_t>(x->shape[2] / (2 * pairs), 1));
  }
  Value positions = c[1]->count() == 1 ? counted_from(b, c[1], x->shape[2]) : c[1];
  Value y = rotated(b, x, positions, c[2], c[3], pairs, c.node.flag("interleaved"));
  return c[0]->rank() == 3 ? join_heads(b, y) : y;
}

Heads grouped_heads(Builder& b, const Call& c) {
  const int64_t heads = heads_of(c), groups = heads_of(c, "kv_num_heads");
  Heads x{};
  if (c.optional(1)) {
    x = {split_heads(b, c[0], heads), split_heads(b, c[1], groups), split_heads(b, c[2], groups)};
  } else {
    Value all = split_heads(b, c[0], heads + 2 * groups);
    x = {b.slice(all, 1, 0, heads), b.slice(all, 1, heads, groups), b.slice(all, 1, heads + groups, groups)};
  }
  if (x.k->shape[2] != x.q->shape[2]) fail<UnsupportedError>("there must be as many new keys as queries");
  const auto normalized = [&](Value head, size_t gain, std::string_view epsilon) {
    const op::Norm norm{.centre = false, .epsilon = c.node.real(epsilon, c.node.real("qk_norm_epsilon", 1e-6F))};
    return c.optional(gain) ? b.norm(head, c[gain], nullptr, norm) : head;
  };
  return {normalized(x.q, 14, "q_norm_epsilon"), normalized(x.k, 15, "k_norm_epsilon"), x.v};
}

/// A cache of `capacity` tokens, in which each sequence has its first `kept` of the past, the new ones, and zeros.
Value updated_cache(Builder& b, Value past, Value added, Value kept, int64_t capacity) {
  const int64_t count = added->shape[2];
  if (kept->is<op::Const>() && kept->count() == 1 && b.evaluate(kept).integers()[0] == 0) {
    return padded(b, added, 2, 0, capacity - count);
  }
  Value rows = b.concat({past, added, filled(b, 0, added->dtype, with_extent(added->shape, 2, 1))}, 2);
  const int64_t each = rows->shape[2], heads = extent_of(rows, 0, 2);
  Value place = b.iota(capacity);
  Value later = b.map(ScalarOp::Min, b.add(b.sub(place, kept), static_cast<double>(past->shape[2])),
                      static_cast<double>(each - 1));
  Value starts = b.reshape(b.mul(b.iota(heads), static_cast<double>(each)), rows->shape.sub(0, 2) + Shape{1, 1});
  Value sources = b.add(b.where(less(b, place, kept), place, later), starts);
  return b.gather(b.reshape(rows, {heads * each, rows->shape[3]}),
                  b.reshape(sources, rows->shape.sub(0, 2) + Shape{capacity}), 0);
}

/// How many tokens of the past each sequence has, from its length. A length that cannot be is a fault when it is run.
Value tokens_before(Builder& b, Value lengths, int64_t added, int64_t most) {
  Value count = b.sub(lengths, static_cast<double>(added));
  Value index = b.where(b.map(ScalarOp::Less, count, 0), b.sub(count, static_cast<double>(most + 1)), count);
  return b.gather(b.iota(most + 1), index, 0);
}

/// A sink is a key that takes a share of the weights, by its bias alone, and has a value of zero.
Value with_sink(Builder& b, Heads& x, Value bias, Value sink) {
  const Shape scores = x.q->shape.sub(0, 3) + Shape{x.k->shape[2]};
  x.k = padded(b, x.k, 2, 0, 1);
  x.v = padded(b, x.v, 2, 0, 1);
  Value logits = sink ? along_axis(b, b.cast(sink, DType::F32), 1, 4) : b.scalar(0, DType::F32);
  return b.concat({b.broadcast(bias, scores), b.broadcast(logits, with_extent(scores, 3, 1))}, 3);
}

Value group_query_attention(Builder& b, const Call& c) {
  Heads x = grouped_heads(b, c);
  const int64_t batch = x.q->shape[0], queries = x.q->shape[2];
  const int64_t total = bounded(c.scalar(6).integer, 0, "total_sequence_length");
  if (c.optional(3)) require_rank(c[3], 4, 4);
  const int64_t stored = c.optional(3) ? c[3]->shape[2] : 0;
  if (total < queries || total > stored + queries) {
    fail<InputError>("total_sequence_length is ", total, ", but there are ", queries, " new tokens and ", stored,
                     " past ones");
  }
  const bool is_first = total == queries;
  Value lengths = b.add(per_sequence(b, c[5], batch), 1);
  Value before = is_first ? b.scalar(0, DType::I64) : tokens_before(b, lengths, queries, total - queries);

  if (c.node.flag("do_rotary")) {
    // Of the positions for a first prompt, only the first counts.
    Value start = c.optional(9) ? b.slice(b.reshape(c[9], {c[9]->count()}), 0, 0, 1) : before;
    Value positions = c.optional(9) && !is_first ? c[9] : counted_from(b, start, queries);
    require_rank(c[7], 2, 2);
    for (Value* head : {&x.q, &x.k}) {
      *head = rotated(b, *head, positions, c[7], c[8], c[7]->shape[1], c.node.flag("rotary_interleaved"));
    }
  }
  const auto cache = [&](size_t past, size_t present, Value added) {
    Value all = updated_cache(b, c.optional(past), added, before, std::max(total, stored));
    c.give(present, all);
    return is_first ? added : b.slice(all, 2, 0, total);
  };
  if (!is_first) require_rank(c[4], 4, 4);
  x = {x.q, cache(3, 1, x.k), cache(4, 2, x.v)};

  const bool causal = c.node.flag("causal", true), sinks = c.optional(11) || c.node.integer("smooth_softmax", 0) == 1;
  const int64_t window = c.node.integer("local_window_size", -1);
  const float softcap = c.node.real("softcap", 0);
  // The op's own diagonal ends at the last key, which is right only where every sequence does.
  const bool own_diagonal = causal && is_first && !sinks && softcap == 0;
  if (c.optional(10)) require_rank(c[10], 4, 4);
  Value bias = c.optional(10) ? b.cast(b.slice(c[10], 3, 0, total), DType::F32) : nullptr;
  const compose::Band band{window > 0 && window < total ? window - 1 : -1, causal && !own_diagonal ? 0 : -1};
  bias = compose::masked_outside(b, bias, b.add(before, along_axis(b, b.iota(queries), 2, 4)), total, band);
  if (!causal) bias = compose::masked_outside(b, bias, b.sub(lengths, 1), total, {.after = 0});
  if (sinks) bias = with_sink(b, x, bias, c.optional(11));
  const float scale = scale_of(c, x.q);
  if (softcap == 0) return join_heads(b, b.attention(x.q, x.k, x.v, bias, {scale, own_diagonal}));
  return join_heads(b, b.cast(compose::attention_steps(b, x.q, x.k, x.v, bias, scale, softcap).result, x.q->dtype));
}

std::string lacking_in_attention(const NodeProto& node) {
  return unless_only(
      node, {"num_heads", "scale", "mask_filter_value", "unidirectional", "qkv_hidden_sizes", "rotary_embedding_dim"});
}

std::string lacking_in_multi_head_attention(const NodeProto& node) {
  if (node.has_output(3)) return "the qk output";
  const std::string input = unless_absent(node, {{8, "past_sequence_length"}, {9, "cache_indirection"}});
  return input.empty() ? lacking_in_attention(node) : input;
}

std::string lacking_in_group_query_attention(const NodeProto& node) {
  std::string input = unless_absent(node, {{12, "k_scale"}, {13, "v_scale"}, {16, "query_seqlens"}});
  if (!input.empty()) return input;
  if (node.integer("local_window_size", -1) == 0) return "local_window_size=0";
  return unless_only(node,
                     {"num_heads", "kv_num_heads", "scale", "softcap", "causal", "local_window_size", "do_rotary",
                      "rotary_interleaved", "smooth_softmax", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"});
}

std::string lacking_in_rotary_embedding(const NodeProto& node) {
  if (node.real("scale", 1) != 1) return "scale";
  return unless_only(node, {"num_heads", "rotary_embedding_dim", "interleaved", "scale"});
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "Attention", .lower = attention, .inputs = {2, 7}, .most_outputs = 2, .lacking = lacking_in_attention},
    {.name = "QAttention",
     .lower = quantized_attention,
     .inputs = {5, 9},
     .most_outputs = 2,
     .lacking = lacking_in_attention},
    {.name = "MultiHeadAttention",
     .lower = multi_head_attention,
     .inputs = {1, 10},
     .most_outputs = 4,
     .lacking = lacking_in_multi_head_attention},
    {.name = "GroupQueryAttention",
     .lower = group_query_attention,
     .inputs = {1, 17},
     .most_outputs = 4,
     .by_value = {6},
     .lacking = lacking_in_group_query_attention},
    {.name = "RotaryEmbedding", .lower = rotary_embedding, .inputs = {4}, .lacking = lacking_in_rotary_embedding},
});

}  // namespace

std::span<const Operator> microsoft_attention_operators() { return kOperators; }

}  // namespace hotgraph::onnx
