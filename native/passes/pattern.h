#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace hotgraph::passes {

/// A float formula to look for, written as arithmetic on symbols: `x * sigmoid(x)`.
///
/// A product matches however its factors are ordered and grouped, and whether a number multiplies or divides. Numbers
/// match to the precision of the value's type.
class Pattern {
 public:
  static constexpr int kMaxSymbols = 4;
  struct Match {
    std::array<Value, kMaxSymbols> symbols{};
    uint32_t axes = 0;  ///< Those of every mean() in the pattern.
  };

  Pattern(double number) : kind_(Kind::Number), number_(number) {}  // NOLINT(google-explicit-constructor)
  /// Stands for any value, and for the same one each time that it appears.
  static Pattern symbol(int index);
  static Pattern apply(ScalarOp op, std::vector<Pattern> operands);
  friend Pattern mean(Pattern x);
  friend Pattern operator*(const Pattern& a, const Pattern& b);
  friend Pattern operator+(Pattern a, Pattern b) { return apply(ScalarOp::Add, {std::move(a), std::move(b)}); }
  friend Pattern operator-(Pattern a, Pattern b) { return apply(ScalarOp::Sub, {std::move(a), std::move(b)}); }
  friend Pattern operator/(Pattern a, Pattern b) { return apply(ScalarOp::Div, {std::move(a), std::move(b)}); }

  std::optional<Match> match(Value value) const;

 private:
  enum class Kind : uint8_t { Number, Symbol, Apply, Product, Mean };
  explicit Pattern(Kind kind) : kind_(kind) {}
  bool match(Value value, Match& match) const;
  bool match_operands(std::span<const Value> values, bool any_order, Match& match) const;

  Kind kind_;
  double number_ = 1;  ///< A Number's value, or a Product's coefficient.
  int symbol_ = 0;
  ScalarOp op_ = ScalarOp::Input;
  std::vector<Pattern> operands_;
};

}  // namespace hotgraph::passes
