#pragma once

#include "ir/builder.h"

// The forms of attention that op::Attention does not have.

namespace hotgraph::compose {

/// From [batch, length, heads * size] to [batch, heads, length, size].
Value split_heads(Builder& b, Value x, int64_t heads);
Value join_heads(Builder& b, Value x);

/// Which keys a query at position p sees: those from p - before to p + after. A negative bound is no bound.
struct Band {
  int64_t before = -1, after = -1;
};

/// Sets a bias, which may be null for zeros, to -inf outside the band. `positions` is int64 [..., queries, 1].
Value masked_outside(Builder& b, Value bias, Value positions, int64_t keys, const Band& band);

/// The steps of attention, each [B, H, S, T] but the last. They are float32 for 16-bit floats.
struct AttentionSteps {
  Value scaled, capped, biased, weights, result;
};

/// op::Attention spelled out, with zeros for a row that sees no key. A `softcap` other than 0 replaces the scaled
/// scores s with softcap * tanh(s / softcap). The bias may be null.
AttentionSteps attention_steps(Builder& b, Value q, Value k, Value v, Value bias, double scale, double softcap);

}  // namespace hotgraph::compose
