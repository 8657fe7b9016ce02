#include "passes/pattern.h"

#include <cmath>

#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

constexpr int kMaxProductDepth = 4;

bool nearly(double value, double wanted, DType dtype) {
  const double tolerance = dtype == DType::BF16  ? 0x1p-7
                           : dtype == DType::F16 ? 0x1p-10
                           : dtype == DType::F32 ? 2e-6
                                                 : 1e-14;
  return std::abs(value - wanted) <= tolerance * std::abs(wanted);
}

struct Product {
  double coefficient = 1;
  std::array<Value, 1 << kMaxProductDepth> factors{};
  size_t count = 0;

  /// Takes apart the products that nothing else reads.
  void multiply(Value value, int depth) {
    if (depth == 0 || (value->uses == 1 && depth < kMaxProductDepth)) {
      if (const auto scaled = as_scaled(value)) {
        coefficient *= scaled->factor;
        multiply(scaled->tensor, depth + 1);
        return;
      }
      if (is(value, ScalarOp::Mul)) {
        for (Value input : value->inputs) multiply(input, depth + 1);
        return;
      }
    }
    factors.at(count++) = value;
  }
};

}  // namespace

Pattern Pattern::symbol(int index) {
  Pattern pattern(Kind::Symbol);
  pattern.symbol_ = index;
  return pattern;
}

Pattern Pattern::apply(ScalarOp op, std::vector<Pattern> operands) {
  Pattern pattern(Kind::Apply);
  pattern.op_ = op;
  pattern.operands_ = std::move(operands);
  return pattern;
}

Pattern mean(Pattern x) {
  Pattern pattern(Pattern::Kind::Mean);
  pattern.operands_.push_back(std::move(x));
  return pattern;
}

Pattern operator*(const Pattern& a, const Pattern& b) {
  Pattern product(Pattern::Kind::Product);
  for (const Pattern* side : {&a, &b}) {
    if (side->kind_ == Pattern::Kind::Number || side->kind_ == Pattern::Kind::Product) {
      product.number_ *= side->number_;
      product.operands_.insert(product.operands_.end(), side->operands_.begin(), side->operands_.end());
    } else {
      product.operands_.push_back(*side);
    }
  }
  return product;
}

std::optional<Pattern::Match> Pattern::match(Value value) const {
  Match found;
  return is_float(value->dtype) && match(value, found) ? std::optional(found) : std::nullopt;
}

bool Pattern::match(Value value, Match& match) const {
  switch (kind_) {
    case Kind::Number: {
      const auto number = uniform_value(value);
      return number && nearly(*number, number_, value->dtype);
    }
    case Kind::Symbol: {
      Value& bound = match.symbols.at(symbol_);
      if (bound == nullptr) bound = value;
      return bound == value;
    }
    case Kind::Apply: return is(value, op_) && match_operands(value->inputs, op_ == ScalarOp::Add, match);
    case Kind::Product: {
      if (!is(value, ScalarOp::Mul) && !is(value, ScalarOp::Div)) return false;
      Product product;
      product.multiply(value, 0);
      return nearly(product.coefficient, number_, value->dtype) &&
             match_operands(std::span(product.factors).first(product.count), true, match);
    }
    case Kind::Mean: {
      const auto* reduction = value->as<op::Reduce>();
      if (reduction == nullptr || reduction->kind != op::Reduce::Kind::Mean) return false;
      if (match.axes == 0) match.axes = reduction->axes;
      return match.axes == reduction->axes && operands_[0].match(value->inputs[0], match);
    }
  }
  return false;
}

bool Pattern::match_operands(std::span<const Value> values, bool any_order, Match& match) const {
  if (values.size() != operands_.size()) return false;
  Dims order = Dims::axes(static_cast<int>(values.size()));
  for (bool more = true; more; more = any_order && std::next_permutation(order.begin(), order.end())) {
    Match attempt = match;
    int matched = 0;
    while (matched < order.size() && operands_[matched].match(values[order[matched]], attempt)) ++matched;
    if (matched == order.size()) {
      match = attempt;
      return true;
    }
  }
  return false;
}

}  // namespace hotgraph::passes
