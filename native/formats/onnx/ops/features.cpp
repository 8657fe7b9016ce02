// The ai.onnx.ml operators that prepare features, and its linear model.

#include "formats/onnx/ops/features.h"

#include <array>

namespace hotgraph::onnx {
namespace {

Value array_feature_extractor(Builder& b, const Call& c) {
  Value x = c[0]->rank() == 1 ? as_samples(b, c[0], c[0]->dtype) : c[0];
  return b.gather(x, b.reshape(c[1], {c[1]->count()}), -1);
}

Value binarizer(Builder& b, const Call& c) {
  Value x = is_float(c[0]->dtype) ? c[0] : b.cast(c[0], DType::F64);
  return b.cast(b.map(ScalarOp::Less, c.node.real("threshold", 0), x), c[0]->dtype);
}

Value scaler(Builder& b, const Call& c) {
  Value x = c[0]->dtype == DType::F64 ? c[0] : b.cast(c[0], DType::F32);
  const auto list = [&](std::string_view name) { return b.cast(vector_of(b, c.node.reals(name)), x->dtype); };
  if (c.node.has("offset")) x = b.sub(x, list("offset"));
  if (c.node.has("scale")) x = b.mul(x, list("scale"));
  return b.cast(x, DType::F32);
}

Value normalizer(Builder& b, const Call& c) {
  Value x = b.cast(c[0], DType::F32);
  const std::string_view kind = c.node.text("norm", "MAX");
  Value norm = kind == "MAX"  ? b.reduce(Reduction::Max, x, {-1})
               : kind == "L1" ? b.reduce(Reduction::Sum, b.map(ScalarOp::Abs, {x}), {-1})
                              : b.map(ScalarOp::Sqrt, {b.reduce(Reduction::Sum, b.mul(x, x), {-1})});
  return b.where(b.map(ScalarOp::Equal, norm, 0), x, b.div(x, norm));
}

/// Equality by which NaN is NaN.
Value is_same(Builder& b, Value x, Value y) {
  Value equal = b.map(ScalarOp::Equal, {x, y});
  if (!is_float(x->dtype)) return equal;
  return b.map(ScalarOp::Or, {equal, b.map(ScalarOp::And, {b.map(ScalarOp::IsNaN, {x}), b.map(ScalarOp::IsNaN, {y})})});
}

Value imputer(Builder& b, const Call& c) {
  Value x = c[0];
  const bool real = is_float(x->dtype);
  const Scalar missing = real ? real_scalar(c.node.real("replaced_value_float", 0))
                              : integer_scalar(c.node.integer("replaced_value_int64", 0));
  Value values =
      real ? vector_of(b, c.node.reals("imputed_value_floats")) : vector_of(b, c.node.integers("imputed_value_int64s"));
  return b.where(is_same(b, x, b.scalar(missing, x->dtype)), b.cast(values, x->dtype), x);
}

Value label_encoder(Builder& b, const Call& c) {
  const auto list = [&](std::string_view name) {
    if (c.node.has(cat(name, "_tensor"))) return b.constant(tensor_attribute(c.node, cat(name, "_tensor")));
    if (c.node.has(cat(name, "_floats"))) return vector_of(b, c.node.reals(cat(name, "_floats")));
    return vector_of(b, c.node.integers(cat(name, "_int64s")));
  };
  Value keys = list("keys"), values = list("values"), x = c[0];
  if (keys->shape != values->shape)
    fail<ModelError>("the keys ", keys->type(), " do not fit the values ", values->type());
  const Scalar unless_found = is_float(values->dtype) ? real_scalar(c.node.real("default_float", -0.0F))
                                                      : integer_scalar(c.node.integer("default_int64", -1));
  Value fallback = c.node.has("default_tensor") ? b.constant(tensor_attribute(c.node, "default_tensor"))
                                                : b.scalar(unless_found, values->dtype);
  // The last key that matches wins, and the fallback stands before them all.
  Value matches = b.cast(is_same(b, b.reshape(x, {x->count(), 1}), keys), DType::I64);
  Value entry = b.reduce(Reduction::Max, b.mul(matches, b.add(b.iota(keys->count()), 1)), {1});
  return b.gather(b.concat({b.reshape(fallback, {1}), values}, 0), b.reshape(b.map(ScalarOp::Relu, {entry}), x->shape),
                  0);
}

Value linear_regressor(Builder& b, const Call& c) {
  Value x = as_samples(b, c[0], DType::F32);
  const int64_t targets = bounded(c.node.integer("targets", 1), 1, "targets");
  Value weights = b.reshape(vector_of(b, c.node.reals("coefficients")), {targets, x->shape[1]});
  Value y = b.matmul(x, b.swap_axes(weights, 0, 1));
  if (!c.node.reals("intercepts").empty()) y = b.add(y, b.reshape(vector_of(b, c.node.reals("intercepts")), {targets}));
  return post_transformed(b, y, c.node.text("post_transform", "NONE"));
}

std::string lacking_in_normalizer(const NodeProto& node) { return unless_one_of(node, "norm", {"MAX", "L1", "L2"}); }

std::string lacking_in_encoder(const NodeProto& node) {
  if (node.has("keys_strings") || node.has("values_strings") || node.has("classes_strings")) return "strings";
  for (const std::string_view name : {"keys_tensor", "values_tensor"}) {
    if (node.has(name) && !node.tensor(name).value) return node.tensor(name).lacking;
  }
  return {};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ArrayFeatureExtractor", array_feature_extractor, {2}},
    {"Binarizer", binarizer},
    {"Imputer", imputer},
    {.name = "LabelEncoder", .lower = label_encoder, .lacking = lacking_in_encoder},
    {.name = "LinearRegressor", .lower = linear_regressor, .lacking = lacking_in_scores},
    {.name = "Normalizer", .lower = normalizer, .lacking = lacking_in_normalizer},
    {"Scaler", scaler},
});

}  // namespace

Value post_transformed(Builder& b, Value scores, std::string_view transform) {
  if (transform == "NONE") return scores;
  if (transform == "LOGISTIC") return b.map(ScalarOp::Sigmoid, {scores});
  if (transform == "SOFTMAX") return b.softmax(scores, -1);
  Value is_zero = b.map(ScalarOp::Equal, scores, 0);
  return b.where(is_zero, scores, b.softmax(b.where(is_zero, b.scalar(-kInfinity, scores->dtype), scores), -1));
}

std::string lacking_in_scores(const NodeProto& node) {
  return unless_one_of(node, "post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"});
}

std::span<const Operator> feature_operators() { return kOperators; }

}  // namespace hotgraph::onnx
