// The steps of FlexAttention. They spell attention out as exporters do, so the passes find it again wherever the
// graphs between them only scale and mask.

#include <cmath>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/steps.h"

namespace hotgraph::onnx {
namespace {

/// Keys or values with a head for each of `reader`'s, and in its type.
Value for_each_head(Builder& b, Value x, Value reader) {
  require_rank(x, 4, 4);
  require_rank(reader, 4, 4);
  if (x->shape[0] != reader->shape[0] || x->shape[1] == 0 || reader->shape[1] % x->shape[1] != 0) {
    fail<InputError>("the batch and the heads of ", x->type(), " do not fit ", reader->type());
  }
  return repeated(b, b.cast(x, reader->dtype), 1, reader->shape[1] / x->shape[1], Repeat::Elements);
}

Value scores(Builder& b, const Call& c) {
  Value q = widened(b, c[0]), k = for_each_head(b, c[1], q);
  const double scale = c.node.has("scale") ? c.node.real("scale") : 1 / std::sqrt(static_cast<double>(q->shape[3]));
  Value y = b.mul(b.matmul(q, b.swap_axes(k, 2, 3)), scale);
  return c.node.has("softmax_precision") ? b.cast(y, type_attribute(c.node, "softmax_precision")) : y;
}

Value weights(Builder& b, const Call& c) { return b.softmax(c[0], -1); }
Value result(Builder& b, const Call& c) { return b.cast(b.matmul(c[0], for_each_head(b, c[1], c[0])), c[2]->dtype); }

}  // namespace

constexpr Operator kFlexScores{.name = "scores", .lower = scores, .inputs = {2}};
constexpr Operator kFlexWeights{.name = "weights", .lower = weights};
constexpr Operator kFlexResult{.name = "result", .lower = result, .inputs = {3}, .by_shape = {2}};

}  // namespace hotgraph::onnx
