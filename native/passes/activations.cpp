// Activations that exporters spell out.

#include <numbers>

#include "passes/pattern.h"
#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

struct Spelling {
  ScalarOp op;
  Pattern pattern;
};

std::vector<Spelling> spellings() {
  const auto function = [](ScalarOp op) { return [op](Pattern x) { return Pattern::apply(op, {std::move(x)}); }; };
  const auto erf = function(ScalarOp::Erf);
  const auto tanh = function(ScalarOp::Tanh);
  const auto sigmoid = function(ScalarOp::Sigmoid);
  const Pattern x = Pattern::symbol(0);
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return {{ScalarOp::Gelu, 0.5 * x * (1 + erf(x * (1 / std::numbers::sqrt2)))},
          {ScalarOp::GeluTanh, 0.5 * x * (1 + tanh(kRootOfTwoOverPi * (x + 0.044715 * x * x * x)))},
          {ScalarOp::GeluTanh, 0.5 * x * (1 + tanh(kRootOfTwoOverPi * x * (1 + 0.044715 * x * x)))},
          {ScalarOp::Silu, x * sigmoid(x)}};
}

Value recognise_activation(Builder& b, Value node) {
  static const std::vector<Spelling> kSpellings = spellings();
  if (!is(node, ScalarOp::Mul) && !is(node, ScalarOp::Div)) return nullptr;
  for (const auto& [op, pattern] : kSpellings) {
    const auto match = pattern.match(node);
    if (match && match->symbols[0]->shape == node->shape) return b.map(op, {match->symbols[0]});
  }
  return nullptr;
}

}  // namespace

void recognise_activations(Builder& b) { rewrite(b, {recognise_activation}); }

}  // namespace hotgraph::passes
