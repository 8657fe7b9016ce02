#include <array>
#include <cctype>

#include "formats/onnx/ops/common.h"

// RNN, GRU and LSTM. Each direction is one MatMul for all the steps' inputs, and one Recurrence.

namespace hotgraph::onnx {
namespace {

using op::Recurrence;
using op::Squash;

enum Input : uint8_t { kX, kW, kR, kB, kLengths, kHidden, kCell, kPeepholes };

struct NamedSquash {
  std::string_view name;
  int parameters;
  Squash defaults;
};

constexpr auto kFunctions = std::to_array<NamedSquash>({
    {"Sigmoid", 0, {Squash::Kind::Sigmoid}},
    {"Tanh", 0, {Squash::Kind::Tanh}},
    {"Relu", 0, {Squash::Kind::Relu}},
    {"Affine", 2, {Squash::Kind::Affine, 1, 0}},
    {"LeakyRelu", 1, {Squash::Kind::LeakyRelu, 0.01F}},
    {"ThresholdedRelu", 1, {Squash::Kind::ThresholdedRelu, 1}},
    {"ScaledTanh", 2, {Squash::Kind::ScaledTanh, 1, 1}},
    {"HardSigmoid", 2, {Squash::Kind::HardSigmoid, 0.2F, 0.5F}},
    {"Elu", 1, {Squash::Kind::Elu, 1}},
    {"Softsign", 0, {Squash::Kind::Softsign}},
    {"Softplus", 0, {Squash::Kind::Softplus}},
});

/// Files spell the names in any letter case. Null for an unknown one.
const NamedSquash* find_function(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const NamedSquash& function : kFunctions) {
    if (std::ranges::equal(function.name, name, {}, lower, lower)) return &function;
  }
  return nullptr;
}

/// The node's functions, in order. Only those that have parameters take entries of the lists of parameters.
std::vector<Squash> listed_functions(const NodeProto& node) {
  std::span<const float> alphas = node.reals("activation_alpha"), betas = node.reals("activation_beta");
  const auto take = [](std::span<const float>& list, float& parameter) {
    if (list.empty()) return;
    parameter = list.front();
    list = list.subspan(1);
  };
  std::vector<Squash> functions;
  for (const std::string_view name : node.texts("activations")) {
    const NamedSquash& named = *find_function(name);
    Squash& function = functions.emplace_back(named.defaults);
    if (named.parameters > 0) take(alphas, function.alpha);
    if (named.parameters > 1) take(betas, function.beta);
  }
  return functions;
}

Recurrence attributes_of(const NodeProto& node, Recurrence::Kind kind, int64_t direction) {
  Recurrence layer{.kind = kind,
                   .reverse = direction == 1 || node.text("direction", "forward") == "reverse",
                   .linear_before_reset = node.flag("linear_before_reset"),
                   .input_forget = node.flag("input_forget"),
                   .clip = node.real("clip", 0)};
  if (layer.clip < 0) fail<ModelError>("clip must be positive, not ", layer.clip);
  const auto count = static_cast<int64_t>(kind) + 1;
  layer.functions.fill({Squash::Kind::Tanh});
  if (kind != Recurrence::Kind::Plain) layer.functions[0] = {Squash::Kind::Sigmoid};
  if (const std::vector<Squash> listed = listed_functions(node); !listed.empty()) {
    if (std::ssize(listed) < (direction + 1) * count) {
      fail<ModelError>("expected ", count, " activations for each direction, given ", listed.size(), " in all");
    }
    std::copy_n(listed.begin() + direction * count, count, layer.functions.begin());
  }
  return layer;
}

class Layer {
 public:
  Layer(Builder& b, const Call& c, Recurrence::Kind kind)
      : b_(b),
        c_(c),
        kind_(kind),
        batch_first_(c.node.flag("layout")),
        directions_(c.node.text("direction", "forward") == "bidirectional" ? 2 : 1) {
    require_rank(c[kX], 3, 3);
    require_rank(c[kR], 3, 3);
    x_ = widened(b, time_first(c[kX]));
    size_ = c.node.integer("hidden_size", c[kR]->shape[2]);
    width_ = Recurrence{kind}.gates() * bounded(size_, 1, "hidden_size");
    const int64_t batch = x_->shape[1];
    const Shape state = batch_first_ ? Shape{batch, directions_, size_} : Shape{directions_, batch, size_};
    expect(kW, "W", {directions_, width_, x_->shape[2]});
    expect(kR, "R", {directions_, width_, size_});
    expect(kB, "B", {directions_, 2 * width_});
    expect(kLengths, "sequence_lens", {batch});
    expect(kHidden, "initial_h", state);
    expect(kCell, "initial_c", state);
    expect(kPeepholes, "P", {directions_, 3 * size_});
  }

  Value lower() const {
    Value lengths = checked_lengths();
    std::vector<Value> results;
    results.reserve(directions_);
    for (int64_t direction = 0; direction < directions_; ++direction) results.push_back(run(direction, lengths));

    const int64_t steps = x_->shape[0], batch = x_->shape[1];
    const auto joined = [&](int64_t first, int64_t count) {
      std::vector<Value> parts;
      parts.reserve(results.size());
      for (Value result : results)
        parts.push_back(b_.reshape(b_.slice(result, 0, first, count), {count, 1, batch, size_}));
      return b_.cast(b_.concat(std::move(parts), 1), c_[kX]->dtype);
    };
    for (size_t state = 1; state < c_.output_count(); ++state) {
      Value last = joined(steps + static_cast<int64_t>(state) - 1, 1);
      c_.give(state, time_first(b_.reshape(last, {directions_, batch, size_})));
    }
    return b_.move_axis(joined(0, steps), 2, batch_first_ ? 0 : 2);
  }

 private:
  Value time_first(Value x) const { return batch_first_ ? b_.swap_axes(x, 0, 1) : x; }

  void expect(Input input, std::string_view name, const Shape& shape) const {
    Value given = c_.optional(input);
    if (given && given->shape != shape) fail<InputError>(name, " must have the shape ", shape, ", not ", given->shape);
  }

  /// A Gather reports a length that is negative or longer than the input.
  Value checked_lengths() const {
    if (!c_.optional(kLengths)) return nullptr;
    const int64_t choices = x_->shape[0] + 1;
    Value lengths = b_.cast(c_[kLengths], DType::I64);
    Value below = b_.sub(lengths, static_cast<double>(choices));
    return b_.gather(b_.iota(choices), b_.where(b_.map(ScalarOp::Less, lengths, 0), below, lengths), 0);
  }

  /// One direction's part of an input, or null.
  Value part(Input input, int64_t direction) const {
    if (!c_.optional(input)) return nullptr;
    return c_.derived_from({input}, [&] {
      Value all = input == kHidden || input == kCell ? time_first(c_[input]) : c_[input];
      return widened(b_, b_.reshape(b_.slice(all, 0, direction, 1), all->shape.sub(1, all->rank())));
    });
  }

  Value run(int64_t direction, Value lengths) const {
    const Recurrence layer = attributes_of(c_.node, kind_, direction);
    Value projected = b_.matmul(x_, b_.swap_axes(part(kW, direction), 0, 1));
    Value late_bias = nullptr;
    if (Value biases = part(kB, direction)) {
      const int64_t late = layer.linear_before_reset ? size_ : 0;
      projected = b_.add(projected, c_.derived_from({kB}, [&] {
        if (late > 0) late_bias = b_.slice(biases, 0, 2 * width_ - late, late);
        Value recurrent = padded(b_, b_.slice(biases, 0, width_, width_ - late), 0, 0, late);
        return b_.add(b_.slice(biases, 0, 0, width_), recurrent);
      }));
    }
    return b_.emit(layer, {projected, part(kR, direction), part(kHidden, direction), part(kCell, direction), late_bias,
                           part(kPeepholes, direction), lengths});
  }

  Builder& b_;
  const Call& c_;
  Recurrence::Kind kind_;
  bool batch_first_;
  int64_t directions_;
  Value x_ = nullptr;
  int64_t size_ = 0, width_ = 0;
};

template <Recurrence::Kind kKind>
Value recurrent(Builder& b, const Call& c) {
  return Layer(b, c, kKind).lower();
}

std::string lacking_in_layer(const NodeProto& node) {
  for (const std::string_view name : node.texts("activations")) {
    if (!find_function(name)) return cat("the activation ", quote(name));
  }
  return unless_one_of(node, "direction", {"forward", "reverse", "bidirectional"});
}

constexpr auto kOperators = std::to_array<Operator>({
    {"RNN", recurrent<Recurrence::Kind::Plain>, {3, 6}, 2, {}, {}, lacking_in_layer},
    {"GRU", recurrent<Recurrence::Kind::Gru>, {3, 6}, 2, {}, {}, lacking_in_layer},
    {"LSTM", recurrent<Recurrence::Kind::Lstm>, {3, 8}, 3, {}, {}, lacking_in_layer},
});

}  // namespace

std::span<const Operator> recurrent_operators() { return kOperators; }

}  // namespace hotgraph::onnx
