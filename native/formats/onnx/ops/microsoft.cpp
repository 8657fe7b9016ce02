// The fused float operators of com.microsoft. They are spelled out, and the passes fuse them again.

#include "formats/onnx/ops/microsoft.h"

#include <array>

#include "formats/onnx/ops/quantized.h"
#include "formats/onnx/ops/windows.h"

namespace hotgraph::onnx {
namespace {

Value plus_optional(Builder& b, Value x, Value addend) { return addend ? b.add(x, addend) : x; }

template <ScalarOp kOp>
Value biased(Builder& b, const Call& c) {
  return b.map(kOp, {plus_optional(b, c[0], c.optional(1))});
}

Value quick_gelu(Builder& b, const Call& c) {
  const float alpha = c.node.real("alpha", 1.702F);
  return alpha == 1 ? b.map(ScalarOp::Silu, {c[0]}) : b.mul(c[0], b.map(ScalarOp::Sigmoid, {b.mul(c[0], alpha)}));
}

// ---- Operators that were here before the standard had them

Value triangle(Builder& b, const Call& c) { return as_standard(b, c, "Trilu", {c[0], c.optional(1)}); }
Value grid_sample(Builder& b, const Call& c) { return as_standard(b, c, "GridSample", {c[0], c[1]}); }
std::string lacking_in_grid_sample(const NodeProto& node) { return find_operator("", "GridSample")->lacking(node); }

// ---- Norms

Value normalized(Builder& b, const Call& c, Value x, Value gain, Value bias, bool centre) {
  return b.norm(x, gain, bias, {.centre = centre, .epsilon = c.node.real("epsilon", 1e-12F)});
}

template <bool kCentre>
Value skip_normalization(Builder& b, const Call& c) {
  Value sum = b.add(plus_optional(b, c[0], c.optional(kCentre ? 4 : 3)), c[1]);
  c.give(3, sum);
  return normalized(b, c, sum, c[2], kCentre ? c.optional(3) : nullptr, kCentre);
}

Value simplified_normalization(Builder& b, const Call& c) {
  return as_standard(b, c, "RMSNormalization", {c[0], c[1]});
}

/// `real(i, codes)` gives the values of input i, or of rows taken from it.
template <class Real>
Value embed_and_normalize(Builder& b, const Call& c, Value positions, Real real) {
  Value ids = c[0];
  require_rank(ids, 2, 2);
  const auto rows = [&](size_t table, Value indices) { return real(table, b.gather(c[table], indices, 0)); };
  require_rank(c[3], 2, 2);
  if (!positions && ids->shape[1] > c[3]->shape[0]) {
    fail<InputError>("a sequence of ", ids->shape[1], " tokens is longer than the model's ", c[3]->shape[0],
                     " positions");
  }
  Value sum = b.add(rows(2, ids), positions ? rows(3, positions) : real(3, b.slice(c[3], 0, 0, ids->shape[1])));
  if (c.optional(1) && c.optional(4)) sum = b.add(sum, rows(4, c[1]));
  Value attended =
      c.optional(7) ? b.cast(b.map(ScalarOp::Equal, c[7], 1), DType::I32) : filled(b, 0, DType::I32, ids->shape);
  c.give(1, b.reshape(b.reduce(Reduction::Sum, attended, {1}), {ids->shape[0]}));
  c.give(2, sum);
  return normalized(b, c, sum, real(5, c[5]), real(6, c[6]), true);
}

Value embed_normalization(Builder& b, const Call& c) {
  return embed_and_normalize(b, c, c.optional(8), [](size_t, Value x) { return x; });
}

Value quantized_embed_normalization(Builder& b, const Call& c) {
  return embed_and_normalize(b, c, nullptr, [&](size_t input, Value codes) {
    return compose::dequantize(b, {{codes, c[input + 11]}, scale_at(b, c, input + 6)});
  });
}

std::string lacking_in_skip_normalization(const NodeProto& node) {
  return node.has_output(1) || node.has_output(2) ? "the statistics for training" : "";
}

// ---- Products

Value fused_matmul(Builder& b, const Call& c) {
  const auto operand = [&](Value x, std::string_view batch, std::string_view transpose) {
    if (x->rank() > 2 && c.node.flag(batch)) x = b.move_axis(x, 0, -2);
    return x->rank() > 1 && c.node.flag(transpose) ? b.swap_axes(x, -1, -2) : x;
  };
  Value y = b.matmul(operand(c[0], "transBatchA", "transA"), operand(c[1], "transBatchB", "transB"));
  return c.node.real("alpha", 1) == 1 ? y : b.mul(y, c.node.real("alpha"));
}

Value activated(Builder& b, const Call& c, Value x, float alpha, float beta) {
  const std::string_view name = c.node.text("activation", "");
  if (name == "LeakyRelu") return b.where(b.map(ScalarOp::Less, x, 0), b.mul(x, alpha), x);
  if (name == "HardSigmoid") return clamp(b, b.add(b.mul(x, alpha), beta), 0, 1);
  if (name == "Clip") return clamp(b, x, alpha, beta);
  return name.empty() ? x : as_standard(b, c, name, {x});
}

Value fused_conv(Builder& b, const Call& c) {
  std::array<float, 2> parameters{};
  const std::span<const float> written = c.node.reals("activation_params");
  std::copy_n(written.begin(), std::min(written.size(), parameters.size()), parameters.begin());
  Value y = plus_optional(b, as_standard(b, c, "Conv", {c[0], c[1], c.optional(2)}), c.optional(3));
  return activated(b, c, y, parameters[0], parameters[1]);
}

Value fused_gemm(Builder& b, const Call& c) {
  const bool leaky = c.node.text("activation", "") == "LeakyRelu";
  return activated(b, c, as_standard(b, c, "Gemm", {c[0], c[1], c.optional(2)}),
                   c.node.real("activation_alpha", leaky ? 0.01F : 0.2F), c.node.real("activation_beta", 0.5F));
}

std::string lacking_in_fused_gemm(const NodeProto& node) {
  return unless_one_of(node, "activation",
                       {"", "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "LeakyRelu", "HardSigmoid"});
}

std::string lacking_in_fused_conv(const NodeProto& node) {
  const std::string activation = unless_one_of(
      node, "activation", {"", "Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "HardSigmoid", "Clip"});
  return activation.empty() ? lacking_in_window(node) : activation;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Gelu", biased<ScalarOp::Gelu>},
    {"BiasGelu", biased<ScalarOp::Gelu>, {2}},
    {"FastGelu", biased<ScalarOp::GeluTanh>, {1, 2}},
    {"QuickGelu", quick_gelu},
    {.name = "SkipLayerNormalization",
     .lower = skip_normalization<true>,
     .inputs = {3, 5},
     .most_outputs = 4,
     .lacking = lacking_in_skip_normalization},
    {.name = "SkipSimplifiedLayerNormalization",
     .lower = skip_normalization<false>,
     .inputs = {3, 4},
     .most_outputs = 4,
     .lacking = lacking_in_skip_normalization},
    {.name = "SimplifiedLayerNormalization",
     .lower = simplified_normalization,
     .inputs = {2},
     .most_outputs = 3,
     .lacking = lacking_in_skip_normalization},
    {.name = "EmbedLayerNormalization", .lower = embed_normalization, .inputs = {1, 9}, .most_outputs = 3},
    {.name = "QEmbedLayerNormalization", .lower = quantized_embed_normalization, .inputs = {1, 18}, .most_outputs = 2},
    {"Trilu", triangle, {1, 2}},
    {.name = "GridSample", .lower = grid_sample, .inputs = {2}, .lacking = lacking_in_grid_sample},
    {"FusedMatMul", fused_matmul, {2}},
    {.name = "FusedConv", .lower = fused_conv, .inputs = {2, 4}, .lacking = lacking_in_fused_conv},
    {.name = "FusedGemm", .lower = fused_gemm, .inputs = {2, 3}, .lacking = lacking_in_fused_gemm},
});

}  // namespace

Value as_standard(Builder& b, const Call& c, std::string_view name, std::initializer_list<Value> inputs) {
  return find_operator("", name)->lower(b, Call(c.node, b, inputs, 0, {}));
}

std::string unless_only(const NodeProto& node, std::initializer_list<std::string_view> known) {
  for (const AttributeProto& attribute : node.attributes) {
    const bool asks = attribute.integer != 0 || attribute.real != 0 || !attribute.integers.empty() ||
                      !attribute.reals.empty() || (!attribute.text.empty() && attribute.text != "NONE");
    if (asks && std::ranges::find(known, attribute.name) == known.end()) return printable(attribute.name);
  }
  return {};
}

std::string unless_absent(const NodeProto& node, std::initializer_list<std::pair<size_t, std::string_view>> inputs) {
  for (const auto& [index, name] : inputs) {
    if (node.has_input(index)) return std::string(name);
  }
  return {};
}

std::span<const Operator> microsoft_operators() {
  static const std::vector<Operator> all = [] {
    std::vector<Operator> rows(kOperators.begin(), kOperators.end());
    for (const auto family : {microsoft_quantized_operators(), microsoft_attention_operators()}) {
      rows.insert(rows.end(), family.begin(), family.end());
    }
    return rows;
  }();
  return all;
}

}  // namespace hotgraph::onnx
