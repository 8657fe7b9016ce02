// Layers that carry a state from one call to the next.
//
// LinearAttention's state follows S = exp(g) S + k u' for each token, where u is v, or with the delta rule
// beta (v - S' k) on the decayed state. Within a chunk of tokens that unrolls into matrix products, so only the step
// from one chunk to the next is sequential.

#include <array>
#include <cmath>

#include "compose/attention.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

/// A decay for each element of a key makes a chunk's tables larger by that factor, so its chunks are shorter.
constexpr int64_t kChunk = 64, kChunkWithWideDecay = 16;

Value transposed(Builder& b, Value x) { return b.swap_axes(x, -1, -2); }
Value exponential(Builder& b, Value x) { return b.map(ScalarOp::Exp, {x}); }

/// Inserts an axis of size 1, which is axis `from_end` of the result.
Value unsqueezed(Builder& b, Value x, int from_end) {
  Shape shape = x->shape;
  shape.insert(x->rank() + 1 + from_end, 1);
  return b.reshape(x, shape);
}

/// The inverse of I + A, where A is the part of x below the diagonal. Inverted diagonal blocks double in each step.
Value unit_lower_inverse(Builder& b, Value x) {
  const int64_t size = x->shape[-1];
  Value column = b.iota(size), row = along_axis(b, column, 0, 2);
  Value inverse = b.cast(b.map(ScalarOp::Equal, {row, column}), x->dtype);
  for (int64_t block = 1; block < size; block *= 2) {
    Value above = b.div(column, static_cast<double>(block)), below = b.div(row, static_cast<double>(block));
    Value joins = b.map(ScalarOp::Equal, {b.add(above, 1), b.mul(below, b.map(ScalarOp::Rem, below, 2))});
    inverse = b.sub(inverse, b.matmul(b.matmul(inverse, b.where(joins, x, b.scalar(0, x->dtype))), inverse));
  }
  return inverse;
}

/// Tensors are [chunks, batch, state heads, queries of a head or 1, tokens of a chunk, width].
class Chunks {
 public:
  Chunks(Builder& builder, Value keys, Value decay) : b_(builder), keys_(keys) {
    const int64_t size = keys->shape[-2];
    Value later = along_axis(b_, b_.iota(size), 0, 3), earlier = along_axis(b_, b_.iota(size), 1, 3);
    Value zero = b_.scalar(0, decay->dtype);
    // Each span is summed by itself: a difference of running sums would cancel, and make NaN of -inf.
    Value spans = b_.running_sum(b_.where(less(b_, earlier, later), unsqueezed(b_, decay, -2), zero), -3);
    between_ = b_.where(less(b_, later, earlier), zero, exponential(b_, spans));
    since_start_ = exponential(b_, b_.running_sum(decay, -2));
  }

  /// For each token i and each j up to it, x_i times key j as it has decayed by then.
  Value scores(Value x) const {
    const Shape pairs = x->shape.sub(0, 5) + Shape{x->shape[4]};
    if (between_->shape[-1] > 1) return b_.reshape(b_.matmul(unsqueezed(b_, x, -2), decayed_keys(between_)), pairs);
    return b_.mul(b_.matmul(x, transposed(b_, keys_)), b_.reshape(between_, between_->shape.sub(0, 6)));
  }

  /// Weighs x_i so that it can multiply the chunk's first state.
  Value against_start(Value x) const { return b_.mul(x, since_start_); }

  struct Walk {
    Value starts, updates, last;
  };

  /// Goes through the chunks. A chunk's updates are `values`, less `reads` times its first state if that is given.
  Walk walk(Value state, Value values, Value reads) const {
    const int64_t last = keys_->shape[-2] - 1;
    Value writes = b_.reshape(decayed_keys(b_.slice(between_, -3, last, 1)), transposed(b_, keys_)->shape);
    Value kept = transposed(b_, b_.slice(since_start_, -2, last, 1));
    std::vector<Value> starts, updates;
    for (int64_t chunk = 0; chunk < keys_->shape[0]; ++chunk) {
      const auto own = [&](Value x) { return b_.slice(x, 0, chunk, 1); };
      starts.push_back(state);
      updates.push_back(reads ? b_.sub(own(values), b_.matmul(own(reads), state)) : own(values));
      state = b_.add(b_.matmul(own(writes), updates.back()), b_.mul(state, own(kept)));
    }
    return {b_.concat(starts, 0), b_.concat(updates, 0), state};
  }

  /// The state after each token, with one more axis than the rest.
  Value states(const Walk& walk) const {
    return b_.add(b_.matmul(decayed_keys(between_), unsqueezed(b_, walk.updates, -3)),
                  b_.mul(unsqueezed(b_, walk.starts, -3), unsqueezed(b_, since_start_, -1)));
  }

 private:
  Value decayed_keys(Value factors) const { return transposed(b_, b_.mul(unsqueezed(b_, keys_, -3), factors)); }

  Builder& b_;
  Value keys_;
  Value between_;      ///< [..., i, j, width]: what is left at token i of what token j wrote, or 0 if j is later.
  Value since_start_;  ///< [..., i, width]: what is left at token i of the chunk's first state.
};

/// The operands as [batch, heads, tokens, width]. Keys, values, the decay and the rates have one head for each state.
struct Operands {
  Value queries, keys, values, decay, rates;
};

Operands operands_of(Builder& b, const Call& c) {
  const auto count = [&](std::string_view name) { return bounded(c.node.integer(name), 1, name); };
  const int64_t query_heads = count("q_num_heads"), key_heads = count("kv_num_heads");
  const int64_t heads = c.node.integer("v_num_heads", 0) == 0 ? key_heads : count("v_num_heads");
  if (heads % key_heads != 0 || query_heads % key_heads != 0 || (heads != key_heads && query_heads != key_heads)) {
    fail<ModelError>(query_heads, " query, ", key_heads, " key and ", heads, " value heads do not go together");
  }
  const auto split = [&](int index, int64_t parts) {
    Value x = compose::split_heads(b, widened(b, c[index]), parts);
    if (c[index]->shape.sub(0, 2) != c[0]->shape.sub(0, 2)) {
      fail<InputError>(c[index]->type(), " does not have the batch and the length of ", c[0]->type());
    }
    return parts < heads ? repeated(b, x, 1, heads / parts, Repeat::Elements) : x;
  };
  Operands in{split(0, query_heads), split(1, key_heads), split(2, heads), nullptr, nullptr};
  const std::string_view rule = c.node.text("update_rule", "gated_delta");
  in.decay =
      rule.starts_with("gated") ? split(4, heads) : filled(b, 0, in.keys->dtype, with_extent(in.keys->shape, 3, 1));
  if (rule.ends_with("delta")) in.rates = split(5, c[5]->rank() == 3 && c[5]->shape[2] == 1 ? 1 : heads);
  if (in.rates && in.rates->shape[3] != 1) fail<InputError>("beta ", c[5]->type(), " has more than one rate a head");
  return in;
}

Value linear_attention(Builder& b, const Call& c) {
  const Operands in = operands_of(b, c);
  const int64_t batch = in.keys->shape[0], heads = in.keys->shape[1], tokens = in.keys->shape[2];
  const Shape matrices{batch, heads, in.keys->shape[3], in.values->shape[3]};
  Value past = c.optional(3) ? c[3] : filled(b, 0, c[0]->dtype, matrices);
  if (past->shape != matrices) fail<InputError>("past_state must have shape ", matrices, ", not ", past->shape);

  // Tokens of zeros change no state.
  const int64_t size = std::clamp<int64_t>(tokens, 1, in.decay->shape[3] > 1 ? kChunkWithWideDecay : kChunk);
  const int64_t count = std::max<int64_t>(ceil_div(tokens, size), 1);
  const auto chunked = [&](Value x) {
    const Shape shape{batch, heads, x->shape[1] / heads, count, size, x->shape[3]};
    return b.move_axis(b.reshape(padded(b, x, 2, 0, count * size - tokens), shape), 3, 0);
  };
  const auto unchunked = [&](Value x) {
    const Shape shape = Shape{batch, heads * x->shape[3], count * size} + x->shape.sub(5, x->rank());
    return b.slice(b.reshape(b.move_axis(x, 0, 3), shape), 2, 0, tokens);
  };
  Value queries = chunked(in.queries), keys = chunked(in.keys), values = chunked(in.values), reads = nullptr;
  const Chunks chunks(b, keys, chunked(in.decay));
  if (in.rates) {
    Value rates = chunked(in.rates),
          solver = b.mul(unit_lower_inverse(b, b.mul(chunks.scores(keys), rates)), transposed(b, rates));
    values = b.matmul(solver, values);
    reads = b.matmul(solver, chunks.against_start(keys));
  }
  Value first = b.reshape(b.cast(past, keys->dtype), {1, batch, heads, 1, matrices[2], matrices[3]});
  const Chunks::Walk walk = chunks.walk(first, values, reads);
  c.give(1, b.cast(b.reshape(walk.last, matrices), past->dtype));
  if (c.node.has_output(2)) c.give(2, b.cast(b.swap_axes(unchunked(chunks.states(walk)), 1, 2), past->dtype));

  Value y = b.add(b.matmul(chunks.against_start(queries), walk.starts), b.matmul(chunks.scores(queries), walk.updates));
  const double written = c.node.real("scale", 0);
  const double scale = written != 0 ? written : 1 / std::sqrt(static_cast<double>(matrices[2]));
  return b.cast(compose::join_heads(b, unchunked(b.mul(y, scale))), c[0]->dtype);
}

Value causal_conv_with_state(Builder& b, const Call& c) {
  Value x = c[0], w = c[1];
  require_rank(x, 3, 3);
  require_rank(w, 3, 3);
  const int64_t taps = bounded(w->shape[2], 1, "the kernel's size"), length = x->shape[2];
  const int64_t dilation = bounded(c.node.integer("dilation", 1), 1, "dilation");
  const Shape history = with_extent(x->shape, 2, (taps - 1) * dilation);
  Value past = c.optional(3) ? c[3] : filled(b, 0, x->dtype, history);
  if (past->shape != history) fail<InputError>("past_state must have shape ", history, ", not ", past->shape);
  Value all = b.concat({past, x}, 2);
  c.give(1, b.slice(all, 2, length, history[2]));
  if (x->count() == 0) return x;

  Value y = b.conv(all, w, {{taps}, {1}, {dilation}, {0}, {0}}, x->shape[1]);
  if (c.optional(2)) y = b.add(y, per_channel(b, c[2], y));
  return c.node.text("activation", "none") == "none" ? y : b.map(ScalarOp::Silu, {y});
}

std::string lacking_in_attention(const NodeProto& node) {
  return unless_one_of(node, "update_rule", {"linear", "gated", "delta", "gated_delta"});
}
std::string lacking_in_conv(const NodeProto& node) {
  return unless_one_of(node, "activation", {"none", "silu", "swish"});
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "LinearAttention",
     .lower = linear_attention,
     .inputs = {3, 6},
     .most_outputs = 3,
     .lacking = lacking_in_attention},
    {.name = "CausalConvWithState",
     .lower = causal_conv_with_state,
     .inputs = {2, 4},
     .most_outputs = 2,
     .lacking = lacking_in_conv},
});

}  // namespace

std::span<const Operator> linear_attention_operators() { return kOperators; }

}  // namespace hotgraph::onnx
