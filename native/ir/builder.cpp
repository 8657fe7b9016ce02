#include "ir/builder.h"

#include <limits>
#include <unordered_map>

#include "base/text.h"
#include "ir/infer.h"

namespace hotgraph {
namespace {

/// What a reduction over no elements gives.
Scalar identity_of(op::Reduce::Kind kind, DType dtype) {
  using Kind = op::Reduce::Kind;
  if (kind == Kind::ArgMax || kind == Kind::ArgMin)
    fail<InputError>("an axis of size 0 has no largest or least element");
  if (kind == Kind::Mean) return real_scalar(std::numeric_limits<double>::quiet_NaN());
  if (kind == Kind::Sum || kind == Kind::Product) return integer_scalar(kind == Kind::Product ? 1 : 0);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return real_scalar(kind == Kind::Max ? -kInfinity : kInfinity);
  const uint64_t sign_bit = is_signed_integer(dtype) ? uint64_t{1} << (8 * size_of(dtype) - 1) : 0;
  return integer_scalar(static_cast<int64_t>(kind == Kind::Max ? sign_bit : ~sign_bit));
}

Dims moved_axis(int rank, int64_t from, int64_t to) {
  Dims order = Dims::axes(rank);
  const int axis = normalize_axis(from, rank);
  order.erase(axis);
  order.insert(normalize_axis(to, rank), axis);
  return order;
}

}  // namespace

bool folds_to_literal(const Op& op, std::span<const Value> inputs, const TensorType& result) {
  // Covers the positions and masks of most sequences, and takes microseconds to compute.
  constexpr int64_t kMaxLiteral = 4096;
  const int64_t most = result.count() <= Constant::kSmall ? kMaxElements : kMaxLiteral;
  const auto is_cheap = [&](Value input) {
    return input == nullptr || (input->is<op::Const>() && input->count() <= most);
  };
  return !holds<op::Tick>(op) && result.count() <= (holds<op::Broadcast>(op) ? Constant::kSmall : kMaxLiteral) &&
         std::ranges::all_of(inputs, is_cheap);
}

Value Builder::emit(Op op, std::vector<Value> inputs) {
  const TensorType type = infer(op, inputs);
  if (type.count() == 0) return literal(HostTensor::allocate(type));
  if (std::ranges::any_of(inputs, [](Value input) { return input != nullptr && input->count() == 0; })) {
    return without_empty_inputs(op, inputs, type);
  }
  if (is_view(op)) {
    if (Value shorter = shorter_view(op, inputs[0], type)) return shorter;
  }
  if (Value constant = fold(op, inputs, type)) return constant;
  Value node = graph_.add(std::move(op), std::move(inputs), type);
  if (source_) node->sources.push_back(*source_);
  return node;
}

Value Builder::shorter_view(const Op& op, Value x, const TensorType& type) {
  if (const auto* outer = std::get_if<op::Permute>(&op)) {
    if (outer->order == Dims::axes(type.rank())) return x;
    const auto* inner = x->as<op::Permute>();
    return inner != nullptr ? permute(x->inputs[0], inner->order.permuted(outer->order)) : nullptr;
  }
  if (const auto* slice = std::get_if<op::Slice>(&op)) return type == x->type() && slice->start == 0 ? x : nullptr;
  if (type == x->type()) return x;
  if (op.index() == x->op.index()) return emit(op, {x->inputs[0]});
  return holds<op::Broadcast>(op) && type.count() == x->count() ? reshape(x, type.shape) : nullptr;
}

Value Builder::fold(const Op& op, std::span<const Value> inputs, const TensorType& type) {
  const auto is_known = [](Value input) { return input == nullptr || input->is<op::Const>(); };
  if (holds<op::Tick>(op) || !std::ranges::all_of(inputs, is_known)) return nullptr;
  // These ops carry sizes that can come from an input's shape, and each new size would leave a weight behind.
  bool of_weights = !holds<op::Slice, op::Broadcast, op::Concat, op::Iota>(op);
  std::vector<ConstantPtr> constants;
  constants.reserve(inputs.size());
  for (Value input : inputs) {
    constants.push_back(input != nullptr ? input->as<op::Const>()->value : nullptr);
    of_weights = of_weights && (input == nullptr || constants.back()->is_weight());
  }
  if (fold_weights_ || of_weights) return constant(folder_.weight(op, constants, type));
  return folds_to_literal(op, inputs, type) ? constant(folder_.literal(op, constants, type)) : nullptr;
}

Value Builder::without_empty_inputs(const Op& op, std::span<const Value> inputs, const TensorType& type) {
  if (const auto* concatenation = std::get_if<op::Concat>(&op)) {
    std::vector<Value> parts(inputs.begin(), inputs.end());
    std::erase_if(parts, [](Value part) { return part->count() == 0; });
    return concat(std::move(parts), concatenation->axis);
  }
  if (holds<op::Scatter>(op)) return inputs[0];
  if (holds<op::Gather, op::Pool>(op)) fail<InputError>("cannot take elements from the empty ", inputs[0]->type());
  const auto* reduction = std::get_if<op::Reduce>(&op);
  const Scalar fill = reduction != nullptr ? identity_of(reduction->kind, type.dtype) : Scalar{};
  return broadcast(scalar(fill, type.dtype), type.shape);
}

HostTensor Builder::evaluate(Value value) {
  if (const auto* leaf = value->as<op::Const>()) return leaf->value->host();
  std::unordered_map<Value, ConstantPtr> known{{nullptr, nullptr}};
  std::vector<Value> pending{value};
  while (!pending.empty()) {
    Value node = pending.back();
    if (node->is<op::Input, op::Tick>()) fail<UnsupportedError>("a shape depends on a value that is not known in time");
    const size_t depth = pending.size();
    std::vector<ConstantPtr> operands;
    for (Value input : node->inputs) {
      if (const auto found = known.find(input); found != known.end()) {
        operands.push_back(found->second);
      } else {
        pending.push_back(input);
      }
    }
    if (pending.size() > depth) continue;
    pending.pop_back();
    if (known.contains(node)) continue;
    const auto* leaf = node->as<op::Const>();
    known[node] = leaf != nullptr ? leaf->value : folder_.literal(node->op, operands, node->type());
  }
  return known[value]->host();
}

Value Builder::input(int index, const TensorType& type) { return graph_.add(op::Input{index}, {}, type); }

Value Builder::constant(ConstantPtr value) {
  const TensorType type = value->type();
  return graph_.add(op::Const{std::move(value)}, {}, type);
}

Value Builder::scalar(Scalar value, DType dtype) {
  HostTensor tensor = HostTensor::allocate({dtype, {}});
  store_scalar(tensor.data, dtype, value);
  return literal(std::move(tensor));
}

Value Builder::integers(std::span<const int64_t> values) {
  return literal(HostTensor::copy_of({DType::I64, {static_cast<int64_t>(values.size())}}, values.data(), {1}));
}

Value Builder::map(ScalarOp op, std::initializer_list<Value> operands) {
  const ScalarOpInfo& info = info_of(op);
  if (info.arity == 0 || std::cmp_not_equal(operands.size(), info.arity)) {
    fail<InputError>(info.name, " takes ", info.arity, " operands, not ", operands.size());
  }
  op::Map map;
  map.program.reserve(operands.size() + 1);
  for (Value operand : operands) {
    const auto position = static_cast<uint16_t>(map.program.size());
    map.program.push_back({.op = ScalarOp::Input, .type = operand->dtype, .operands = {position}});
  }
  const DType dtype = info.gives == ScalarOpInfo::Gives::Bool ? DType::Bool : map.program.back().type;
  Instruction instruction{.op = op, .type = dtype};
  for (int i = 0; i < info.arity; ++i) instruction.operands.at(i) = static_cast<uint16_t>(i);
  map.program.push_back(instruction);
  return emit(std::move(map), operands);
}

Value Builder::cast(Value x, DType dtype) {
  if (x->dtype == dtype) return x;
  op::Map map = copy_map(x->dtype);
  map.program.push_back({.op = ScalarOp::Cast, .type = dtype});
  return emit(std::move(map), {x});
}

Value Builder::swap_axes(Value x, int64_t a, int64_t b) {
  Dims order = Dims::axes(x->rank());
  std::swap(order[normalize_axis(a, x->rank())], order[normalize_axis(b, x->rank())]);
  return permute(x, order);
}

Value Builder::move_axis(Value x, int64_t from, int64_t to) { return permute(x, moved_axis(x->rank(), from, to)); }

Value Builder::slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  return emit(op::Slice{normalize_axis(axis, x->rank()), start, count, step}, {x});
}

Value Builder::concat(std::vector<Value> parts, int64_t axis) {
  if (parts.empty()) fail<InputError>("there is nothing to concatenate");
  const op::Concat concatenation{normalize_axis(axis, parts[0]->rank())};
  return parts.size() == 1 ? parts[0] : emit(concatenation, std::move(parts));
}

Value Builder::as_indices(Value indices) {
  if (!is_integer(indices->dtype)) fail<InputError>("indices must be integers, not ", indices->dtype);
  return cast(indices, DType::I64);
}

Value Builder::gather(Value data, Value indices, int64_t axis, bool elementwise) {
  return emit(op::Gather{normalize_axis(axis, data->rank()), elementwise}, {data, as_indices(indices)});
}

Value Builder::scatter(Value data, Value indices, Value updates, int64_t axis, op::Scatter::Kind kind) {
  return emit(op::Scatter{normalize_axis(axis, data->rank()), kind}, {data, as_indices(indices), updates});
}

Value Builder::reduce(op::Reduce::Kind kind, Value x, const Dims& axes) {
  op::Reduce reduction{kind};
  for (const int64_t axis : axes) reduction.axes |= 1U << normalize_axis(axis, x->rank());
  return axes.empty() ? x : emit(reduction, {x});
}

Value Builder::running_sum(Value x, int64_t axis) {
  return move_axis(emit(op::Scan{}, {move_axis(x, axis, -1)}), -1, axis);
}

Value Builder::softmax(Value x, int64_t axis) {
  return move_axis(emit(op::Softmax{}, {move_axis(x, axis, -1)}), -1, axis);
}

Value Builder::norm(Value x, Value gain, Value bias, const op::Norm& attributes) {
  return emit(attributes, {x, gain, bias});
}

Value Builder::matmul(Value a, Value b) {
  if (a->rank() == 0 || b->rank() == 0) fail<InputError>("cannot multiply ", a->type(), " by ", b->type());
  if (a->rank() == 1 || b->rank() == 1) {
    Value product = a->rank() == 1 ? matmul(reshape(a, {1, a->shape[0]}), b) : matmul(a, reshape(b, {b->shape[0], 1}));
    Shape shape = product->shape;
    shape.erase(shape.size() - (a->rank() == 1 && b->rank() > 1 ? 2 : 1));
    return reshape(product, shape);
  }
  const Shape b_batch = b->shape.sub(0, b->rank() - 2);
  const Shape batch = broadcast_shapes(a->shape.sub(0, a->rank() - 2), b_batch);
  const Shape b_matrix{b->shape[-2], b->shape[-1]};
  b = element_count(b_batch) == 1 ? reshape(b, b_matrix) : broadcast(b, batch + b_matrix);
  return emit(op::MatMul{}, {broadcast(a, batch + Shape{a->shape[-2], a->shape[-1]}), b, nullptr, nullptr});
}

Value Builder::conv(Value x, Value w, const op::Window& window, int64_t groups) {
  return emit(op::Conv{window, groups}, {x, w, nullptr, nullptr});
}

Value Builder::attention(Value q, Value k, Value v, Value mask, const op::Attention& attributes) {
  if (mask != nullptr && q->rank() == 4 && k->rank() == 4) {
    mask = cast(mask, q->dtype == DType::F64 ? DType::F64 : DType::F32);
    mask = broadcast(mask, q->shape.sub(0, 3) + Shape{k->shape[2]});
  }
  return emit(attributes, {q, k, v, mask});
}

}  // namespace hotgraph
