#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ir/constant.h"
#include "ir/graph.h"

namespace hotgraph {

/// Whether the inputs are constants, and the op is small enough to be computed anew for each plan.
bool folds_to_literal(const Op& op, std::span<const Value> inputs, const TensorType& result);

/// Makes checked nodes. Types and shapes that do not fit throw InputError. Axes may be negative.
///
/// It folds as it goes: small results of constants become constants, so does work on weights that cannot depend on the
/// input shapes, views that change nothing disappear, and an op with an empty input or result becomes a filled
/// constant.
class Builder {
 public:
  Builder(Graph& graph, Folder& folder) : graph_(graph), folder_(folder) {}

  Graph& graph() { return graph_; }

  /// New nodes are credited to this node of the file.
  void set_source(std::optional<SourceId> source) { source_ = source; }
  /// While this is on, an op on constants gives a weight, whatever its size. Weights are kept for the life of the
  /// model, so turn it on only for work that does not depend on the input shapes.
  void set_fold_weights(bool on) { fold_weights_ = on; }
  /// Calls `make` with weight folding on.
  template <class Make>
  Value folded(Make make) {
    const bool before = std::exchange(fold_weights_, true);
    Value result = make();
    fold_weights_ = before;
    return result;
  }

  /// The general form, with inputs and attributes exactly as ir/ops.h gives them.
  Value emit(Op op, std::vector<Value> inputs);
  /// The elements of a value that depends on constants alone.
  HostTensor evaluate(Value value);

  // ---- Leaves
  Value input(int index, const TensorType& type);
  Value constant(ConstantPtr value);
  Value literal(HostTensor value) { return constant(Constant::literal(std::move(value))); }
  /// Of rank 0.
  Value scalar(Scalar value, DType dtype);
  Value scalar(double value, DType dtype) { return scalar(real_scalar(value), dtype); }
  /// int64, of rank 1.
  Value integers(std::span<const int64_t> values);
  /// What op::Tick counts in: one for each `owner` and session, which starts at `first`.
  Value counter(const void* owner, uint64_t first) { return constant(folder_.counter(owner, first)); }
  Value iota(int64_t count) { return emit(op::Iota{count}, {}); }

  // ---- Elementwise, with broadcasting. A number stands for a scalar of the other operand's type.
  Value map(ScalarOp op, std::initializer_list<Value> operands);
  Value map(ScalarOp op, Value a, double b) { return map(op, {a, scalar(b, a->dtype)}); }
  Value map(ScalarOp op, double a, Value b) { return map(op, {scalar(a, b->dtype), b}); }
  Value cast(Value x, DType dtype);
  Value add(auto a, auto b) { return binary(ScalarOp::Add, a, b); }
  Value sub(auto a, auto b) { return binary(ScalarOp::Sub, a, b); }
  Value mul(auto a, auto b) { return binary(ScalarOp::Mul, a, b); }
  Value div(auto a, auto b) { return binary(ScalarOp::Div, a, b); }
  Value where(Value condition, Value a, Value b) { return map(ScalarOp::Where, {condition, a, b}); }

  // ---- Views and movement
  Value reshape(Value x, const Shape& shape) { return emit(op::Reshape{shape}, {x}); }
  Value permute(Value x, const Dims& order) { return emit(op::Permute{order}, {x}); }
  Value swap_axes(Value x, int64_t a, int64_t b);
  Value move_axis(Value x, int64_t from, int64_t to);
  /// Elements start, start + step, ... of one axis. All `count` of them must exist.
  Value slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
  Value broadcast(Value x, const Shape& shape) { return emit(op::Broadcast{shape}, {x}); }
  Value concat(std::vector<Value> parts, int64_t axis);
  /// Indices may have any integer type.
  Value gather(Value data, Value indices, int64_t axis, bool elementwise = false);
  Value scatter(Value data, Value indices, Value updates, int64_t axis, op::Scatter::Kind kind = {});

  // ---- Along axes
  /// Reduced axes stay, with size 1.
  Value reduce(op::Reduce::Kind kind, Value x, const Dims& axes);
  Value running_sum(Value x, int64_t axis);
  Value softmax(Value x, int64_t axis);
  /// Over the last axis. Gain and bias may be null, and otherwise have rank 1 and any float type.
  Value norm(Value x, Value gain, Value bias, const op::Norm& attributes);

  // ---- Heavy ops. Add a bias with add(): the passes move it into the epilogue.
  /// NumPy's matmul, for any ranks.
  Value matmul(Value a, Value b);
  Value conv(Value x, Value w, const op::Window& window, int64_t groups);
  Value pool(Value x, const op::Pool& attributes) { return emit(attributes, {x}); }
  /// The mask may be null, and otherwise has any float type and broadcasts to [B, H, S, T].
  Value attention(Value q, Value k, Value v, Value mask, const op::Attention& attributes);

 private:
  Value binary(ScalarOp op, Value a, Value b) { return map(op, {a, b}); }
  Value binary(ScalarOp op, Value a, double b) { return map(op, a, b); }
  Value binary(ScalarOp op, double a, Value b) { return map(op, a, b); }
  Value as_indices(Value indices);
  Value shorter_view(const Op& op, Value x, const TensorType& type);
  Value fold(const Op& op, std::span<const Value> inputs, const TensorType& type);
  Value without_empty_inputs(const Op& op, std::span<const Value> inputs, const TensorType& type);

  Graph& graph_;
  Folder& folder_;
  std::optional<SourceId> source_;
  bool fold_weights_ = false;
};

}  // namespace hotgraph
