// The rows for the builder's own ops.

#include "base/text.h"
#include "trace/rows.h"

namespace hotgraph::trace {
namespace {

Value given(Value x) {
  if (x == nullptr) fail<InputError>("expected a tensor, given None");
  return x;
}

ScalarOp scalar_op(std::string_view wanted) {
#define X(op, name, arity, takes, gives) \
  if (wanted == (name)) return ScalarOp::op;
  HOTGRAPH_SCALAR_OPS(X)
#undef X
  fail<InputError>("there is no elementwise function ", quote(wanted));
}

Value map(Builder& b, std::string_view name, const std::vector<Value>& x) {
  const ScalarOp op = scalar_op(name);
  if (x.size() == 1) return b.map(op, {given(x[0])});
  if (x.size() == 2) return b.map(op, {given(x[0]), given(x[1])});
  if (x.size() == 3) return b.map(op, {given(x[0]), given(x[1]), given(x[2])});
  fail<InputError>(name, " cannot take ", x.size(), " operands");
}

Value cast(Builder& b, Value x, DType dtype) { return b.cast(given(x), dtype); }
Value scalar(Builder& b, Scalar number, DType dtype) { return b.scalar(number, dtype); }
Value iota(Builder& b, int64_t count) { return b.iota(count); }
Value reshape(Builder& b, Value x, const Shape& shape) { return b.reshape(x, shape); }
Value permute(Builder& b, Value x, const Dims& order) { return b.permute(x, order); }
Value broadcast(Builder& b, Value x, const Shape& shape) { return b.broadcast(x, shape); }
Value running_sum(Builder& b, Value x, int64_t axis) { return b.running_sum(given(x), axis); }
Value softmax(Builder& b, Value x, int64_t axis) { return b.softmax(given(x), axis); }

Value slice(Builder& b, Value x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  return b.slice(given(x), axis, start, count, step);
}

Value concat(Builder& b, std::vector<Value> parts, int64_t axis) {
  std::ranges::for_each(parts, given);
  return b.concat(std::move(parts), axis);
}

Value gather(Builder& b, Value x, Value indices, int64_t axis, bool elementwise) {
  return b.gather(given(x), given(indices), axis, elementwise);
}

Value scatter(Builder& b, Value x, Value indices, Value updates, int64_t axis, std::string_view kind) {
  return b.scatter(given(x), given(indices), updates, axis,
                   static_cast<op::Scatter::Kind>(choose(kind, {"replace", "add", "mul", "max", "min"})));
}

Value reduce(Builder& b, std::string_view kind, Value x, const Dims& axes) {
  const size_t index = choose(kind, {"sum", "mean", "product", "max", "min", "argmax", "argmin"});
  return b.reduce(static_cast<op::Reduce::Kind>(index), given(x), axes);
}

Value norm(Builder& b, Value x, Value gain, Value bias, bool centre, double epsilon) {
  return b.norm(x, gain, bias, {centre, static_cast<float>(epsilon)});
}

Value matmul(Builder& b, Value x, Value y, bool fp8) {
  Value product = b.matmul(given(x), given(y));
  if (auto* attributes = std::get_if<op::MatMul>(&storage_of(product)->op)) attributes->fp8 = fp8;
  return product;
}

Value conv(Builder& b, Value x, Value w, const Dims& strides, const Dims& dilations, const Dims& pad_before,
           const Dims& pad_after, int64_t groups) {
  const Dims size = given(w)->shape.sub(std::min(w->rank(), 2), w->rank());
  return b.conv(x, w, {size, strides, dilations, pad_before, pad_after}, groups);
}

Value pool(Builder& b, std::string_view kind, Value x, const Dims& size, const Dims& strides, const Dims& dilations,
           const Dims& pad_before, const Dims& pad_after, bool ceil_mode, bool count_padding) {
  const op::Window window{size, strides, dilations, pad_before, pad_after};
  return b.pool(x, {static_cast<op::Pool::Kind>(choose(kind, {"max", "average"})), window, ceil_mode, count_padding});
}

Value attention(Builder& b, Value q, Value k, Value v, Value mask, double scale, bool causal, bool zero_masked_rows) {
  return b.attention(given(q), given(k), v, mask, {static_cast<float>(scale), causal, zero_masked_rows});
}

Value sort(Builder& b, Value x, int64_t count, bool descending) { return b.emit(op::Sort{count, descending}, {x}); }

/// A node that reads `w`, and gives a row of floats for each row of `x`, shaped as `shape`.
Value read_matrix(Builder& b, Op op, std::vector<Value> inputs, const Matrix& w, Value x, const Shape& shape) {
  if (element_count(shape) == 0) return b.literal(HostTensor::allocate({DType::F32, shape}));
  Value node = b.graph().add(std::move(op), std::move(inputs), {DType::F32, {x->shape[0], shape[-1]}});
  node->sources.push_back(w.source);
  return b.reshape(node, shape);
}

Value quantized_linear(Builder& b, Value x, const Matrix& w) {
  const Shape matrix{w.blocks->shape[0], columns_of(w.format, w.blocks->shape[1])};
  if (!is_float(given(x)->dtype) || x->rank() == 0 || x->shape[-1] != matrix[1]) {
    fail<InputError>("cannot project ", x->type(), " with a matrix of shape ", matrix);
  }
  const Shape leading = x->shape.sub(0, x->rank() - 1);
  Value rows = b.reshape(b.cast(x, DType::F32), {element_count(leading), matrix[1]});
  const op::Linear linear{.formats = {w.format}};
  return b.cast(
      read_matrix(b, linear, {rows, nullptr, nullptr, nullptr, w.blocks}, w, rows, leading + Shape{matrix[0]}),
      x->dtype);
}

Value quantized_lookup(Builder& b, const Matrix& w, Value ids) {
  if (!is_integer(given(ids)->dtype)) fail<InputError>("indices must be integers, not ", ids->dtype);
  Value list = b.reshape(b.cast(ids, DType::I64), {ids->count()});
  const Shape shape = ids->shape + Shape{columns_of(w.format, w.blocks->shape[1])};
  return read_matrix(b, op::Lookup{w.format}, {w.blocks, list}, w, list, shape);
}

}  // namespace

std::vector<Row> primitive_rows() {
  return {row<&map>("map"),
          row<&cast>("cast"),
          row<&scalar>("scalar"),
          row<&iota>("iota"),
          row<&reshape>("reshape"),
          row<&permute>("permute"),
          row<&slice>("slice"),
          row<&broadcast>("broadcast"),
          row<&concat>("concat"),
          row<&gather>("gather"),
          row<&scatter>("scatter"),
          row<&reduce>("reduce"),
          row<&running_sum>("running_sum"),
          row<&softmax>("softmax"),
          row<&norm>("norm"),
          row<&matmul>("matmul"),
          row<&conv>("conv"),
          row<&pool>("pool"),
          row<&attention>("attention"),
          row<&sort>("sort"),
          row<&quantized_linear>("quantized_linear"),
          row<&quantized_lookup>("quantized_lookup")};
}

}  // namespace hotgraph::trace
