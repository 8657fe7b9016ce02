// Each axis has a label: its letter, or for one under an ellipsis, its distance from the ellipsis's end.

#include "compose/einsum.h"
#include <utility>

#include <cctype>

#include "compose/basics.h"

namespace hotgraph::compose {
namespace {

struct Term {
  Value value = nullptr;
  std::string labels;
};

bool mentions(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string labels_of(std::string_view text, int ellipsis_rank) {
  std::string labels;
  for (bool seen_ellipsis = false; !text.empty();) {
    if (text.starts_with("...") && !std::exchange(seen_ellipsis, true)) {
      for (int distance = ellipsis_rank; distance > 0; --distance) labels += static_cast<char>(distance);
      text.remove_prefix(3);
      continue;
    }
    if (!std::isalpha(static_cast<unsigned char>(text[0])))
      fail<InputError>("the equation is malformed at ", quote(text));
    labels += text[0];
    text.remove_prefix(1);
  }
  return labels;
}

Shape shape_of(const Term& term, std::string_view labels) {
  Shape shape;
  for (const char label : labels) shape.push_back(term.value->shape[static_cast<int64_t>(term.labels.find(label))]);
  return shape;
}

/// Puts the axes in this order, and sums over those that it leaves out.
Value arranged(Builder& b, const Term& term, std::string_view labels) {
  Dims order, dropped;
  for (const char label : labels) order.push_back(static_cast<int64_t>(term.labels.find(label)));
  for (int axis = 0; axis < term.value->rank(); ++axis) {
    if (!mentions(labels, term.labels[axis])) dropped.push_back(axis);
  }
  return b.reshape(b.permute(b.reduce(Reduction::Sum, term.value, dropped), order + dropped), shape_of(term, labels));
}

/// Takes the diagonal wherever a label is repeated.
Term without_repeats(Builder& b, Term term) {
  for (size_t axis = 0; axis < term.labels.size();) {
    const char label = term.labels[axis];
    const size_t first = term.labels.find(label);
    if (first == axis) {
      ++axis;
      continue;
    }
    Value x = b.move_axis(b.move_axis(term.value, static_cast<int64_t>(axis), -1), static_cast<int64_t>(first), -1);
    const int64_t extent = x->shape[-1];
    if (x->shape[-2] != extent) fail<InputError>("a repeated letter stands for two sizes in ", term.value->type());
    x = b.reshape(x, x->shape.sub(0, x->rank() - 2) + Shape{extent * extent});
    term.value = b.slice(x, -1, 0, extent, extent + 1);
    term.labels.erase(axis, 1).erase(first, 1) += label;
    axis = 0;
  }
  return term;
}

/// Multiplies two terms as one batched matrix product, summing over the labels that are not `needed` later.
Term contract(Builder& b, const Term& left, const Term& right, std::string_view needed) {
  std::string batch, rows, inner, columns;
  for (const char label : left.labels) {
    if (mentions(right.labels, label)) {
      (mentions(needed, label) ? batch : inner) += label;
    } else if (mentions(needed, label)) {
      rows += label;
    }
  }
  for (const char label : right.labels) {
    if (!mentions(left.labels, label) && mentions(needed, label)) columns += label;
  }
  const Shape row_shape = shape_of(left, rows), column_shape = shape_of(right, columns);
  const Shape inner_shape = broadcast_shapes(shape_of(left, inner), shape_of(right, inner));
  const auto matrices = [&](const Term& term, const std::string& labels, const Shape& outer, const Shape& within) {
    const Shape leading = shape_of(term, batch);
    Value x = b.broadcast(arranged(b, term, batch + labels), leading + outer + within);
    return b.reshape(x, leading + Shape{element_count(outer), element_count(within)});
  };
  Value product = b.matmul(matrices(left, rows + inner, row_shape, inner_shape),
                           matrices(right, inner + columns, inner_shape, column_shape));
  return {b.reshape(product, product->shape.sub(0, product->rank() - 2) + row_shape + column_shape),
          batch + rows + columns};
}

/// Without an arrow, the result has the ellipsis and then the letters that occur once, in order.
std::string implied_result(std::string_view operands) {
  std::string result = "...";
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(operands, letter) == 1) result += letter;
  }
  return result;
}

}  // namespace

Value einsum(Builder& b, std::string_view written, std::span<const Value> values) {
  std::string equation(written);
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string_view operands = std::string_view(equation).substr(0, arrow);
  if (std::cmp_not_equal(std::ranges::count(operands, ',') + 1, values.size())) {
    fail<InputError>("the equation ", quote(equation), " does not have ", values.size(), " operands");
  }

  std::vector<Term> terms;
  std::string later;
  int ellipsis_rank = 0;
  for (size_t i = 0, start = 0; i < values.size(); ++i) {
    const std::string_view text = operands.substr(start, operands.find(',', start) - start);
    start += text.size() + 1;
    const int unnamed = values[i]->rank() - static_cast<int>(labels_of(text, 0).size());
    const Term term{values[i], labels_of(text, unnamed)};
    if (std::ssize(term.labels) != values[i]->rank())
      fail<InputError>(quote(text), " does not fit ", values[i]->type());
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    terms.push_back(without_repeats(b, term));
    later += terms.back().labels;
  }
  const std::string result =
      labels_of(arrow == std::string::npos ? implied_result(operands) : equation.substr(arrow + 2), ellipsis_rank);
  for (const char label : result) {
    if (!mentions(later, label) || std::ranges::count(result, label) > 1) {
      fail<InputError>("the result of ", quote(equation), " has a letter that is new or repeated");
    }
  }

  later += result;
  Term product;
  for (const Term& term : terms) {
    later.erase(0, term.labels.size());
    product = product.value ? contract(b, product, term, later) : term;
  }
  return arranged(b, product, result);
}

}  // namespace hotgraph::compose
