#include "compose/rotary.h"

#include "compose/basics.h"

namespace hotgraph::compose {

// With the two members of a pair on an axis of their own, a member's partner is a flipped view, and the turn is one
// Map.
Value rotary(Builder& b, Value x, Value cos, Value sin, bool interleaved, bool per_element) {
  require_rank(x, 1);
  require_rank(cos, 1, x->rank());
  const int64_t size = x->shape[-1], entries = per_element ? 2 : 1, pairs = cos->shape[-1] / entries;
  const Shape leading = x->shape.sub(0, x->rank() - 1), table = leading + Shape{pairs * entries};
  if (sin->shape != cos->shape || 2 * pairs > size || broadcast_shapes(table, cos->shape) != table) {
    fail<InputError>("the cosines ", cos->type(), " and sines ", sin->type(), " do not fit ", x->type());
  }
  const auto paired = [&](int64_t members) { return interleaved ? Shape{pairs, members} : Shape{members, pairs}; };
  Value parts = b.reshape(b.slice(x, -1, 0, 2 * pairs), leading + paired(2));
  Value own = widened(b, parts), partner = widened(b, flipped(b, parts, parts->rank() - (interleaved ? 1 : 2)));
  const auto spread = [&](Value angles) {
    return b.broadcast(b.reshape(angles, angles->shape.sub(0, angles->rank() - 1) + paired(entries)), parts->shape);
  };
  Value signs = b.cast(b.integers(Dims{-1, 1}), own->dtype);
  if (!interleaved) signs = b.reshape(signs, {2, 1});
  Value turned =
      b.add(b.mul(own, b.cast(spread(cos), own->dtype)), b.mul(b.mul(partner, signs), b.cast(spread(sin), own->dtype)));
  return b.concat(
      {b.reshape(b.cast(turned, x->dtype), leading + Shape{2 * pairs}), b.slice(x, -1, 2 * pairs, size - 2 * pairs)},
      -1);
}

}  // namespace hotgraph::compose
