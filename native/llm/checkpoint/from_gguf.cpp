#include <cmath>

#include "base/overloaded.h"
#include "base/text.h"
#include "llm/checkpoint/description.h"
#include "llm/checkpoint/settings.h"

// The keys and their defaults are llama.cpp's. Sliding windows are the exception: it ignores them for all but Gemma,
// while here one that a file states applies, as it did in training.

namespace hotgraph::llm {
namespace {

constexpr auto kRefusals = std::to_array<Refusal>({
    {"expert_count", "a mixture of experts"},
    {"attn_logit_softcapping", "softcapping"},
    {"final_logit_softcapping", "softcapping"},
    {"logit_scale", "scaling the logits", 1},
    {"residual_scale", "scaling the residual", 1},
    {"embedding_scale", "scaling the embeddings", 1},

    {"attention.causal", "bidirectional attention", 1},
    {"attention.max_alibi_bias", "ALiBi"},
    {"attention.clamp_kqv", "clamping q, k and v"},
    {"attention.temperature_scale", "an attention temperature"},
    {"attention.shared_kv_layers", "sharing a cache between layers"},
    {"rope.dimension_sections", "multimodal RoPE"},
    {"rope.dimension_count_swa", "a RoPE size for windowed layers"},
    {"rope.global.freq_base", "Ollama's own form of GGUF"},
    {"rope.scaling.alpha", "dynamic RoPE"},
    {"rope.scaling.yarn_log_multiplier", "DeepSeek's form of YaRN"},
});

/// The keys that start with `prefix`, without it. Lists that are too long to be settings become empty.
Settings settings_under(const Metadata& metadata, const std::string& prefix) {
  const Overloaded to_json{
      [](const auto& scalar) { return Json{scalar}; },
      []<class T>(const std::vector<T>& items) {
        Json::Array array;
        if (std::ssize(items) <= kMaxLayers) {
          for (const T& item : items) array.emplace_back().value = item;
        }
        return Json{std::move(array)};
      },
  };
  Json::Object members;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(prefix)) members.push_back({key.substr(prefix.size()), std::visit(to_json, value)});
  }
  return {{std::move(members)}, prefix};
}

TensorNames gguf_names() {
  return {.embedding = "token_embd",
          .final_norm = "output_norm",
          .head = "output",
          .layers = "blk.",
          .attention_norm = "attn_norm",
          .query = "attn_q",
          .key = "attn_k",
          .value = "attn_v",
          .query_key_value = "attn_qkv",
          .query_norm = "attn_q_norm",
          .key_norm = "attn_k_norm",
          .output = "attn_output",
          .attention_output_norm = "post_attention_norm",
          .mlp_norm = "ffn_norm",
          .gate = "ffn_gate",
          .up = "ffn_up",
          .gate_up = "ffn_up",
          .down = "ffn_down",
          .mlp_output_norm = "post_ffw_norm"};
}

/// A size that the format also allows as a list, with one entry for each layer.
int64_t uniform_size(const Settings& settings, std::string_view key, std::optional<int64_t> otherwise = {}) {
  if (settings.has(key) && settings.find(key)->as<Json::Array>() != nullptr) {
    settings.unsupported(key, "a size for each layer");
  }
  return settings.size(key, otherwise);
}

/// The embedding's rows, since a file need have neither a tokenizer nor a key for this.
int64_t vocabulary_of(const Weights& weights) {
  constexpr std::string_view kName = "token_embd.weight";
  const auto found = weights.left().find(kName);
  if (found == weights.left().end()) fail<ModelError>("the tensor ", quote(kName), " is missing");
  const Shape& shape = found->second.shape;
  if (shape.size() != 2 || shape[0] < 1 || shape[0] > Settings::kMaxSize) {
    fail<ModelError>("the tensor ", quote(kName), " cannot have the shape ", shape);
  }
  return shape[0];
}

std::vector<int64_t> read_windows(const Settings& settings, const Architecture& architecture) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const int64_t layers = settings.integer("block_count", 1, kMaxLayers);
  std::vector<int64_t> windows(layers, settings.integer("attention.sliding_window", 0, Settings::kMaxLength, 0));
  if (settings.has(kPattern) && settings.find(kPattern)->as<Json::Array>() != nullptr) {
    settings.list(kPattern, layers);
    const std::vector<int64_t> windowed = settings.integers(kPattern);
    for (int64_t i = 0; i < layers; ++i) windows[i] = windowed[i] != 0 ? windows[i] : 0;
    return windows;
  }
  const int64_t usual = architecture.windows == Windows::Periodic ? 6 : 0;
  const int64_t period = settings.integer(kPattern, 0, Settings::kMaxSize, usual);
  for (int64_t i = period - 1; period > 0 && i < layers; i += period) windows[i] = 0;
  return windows;
}

std::vector<float> take_factors(Weights& weights, std::string_view name, const Rope& rope) {
  const HostTensor values = weights.take(name, {rope.size / 2}).load_floats();
  std::vector<float> factors(values.as<float>(), values.as<float>() + values.count());
  if (!std::ranges::all_of(factors, [](float factor) { return factor > 0; })) {
    fail<ModelError>("the tensor ", quote(name), " must hold positive numbers");
  }
  return factors;
}

void read_scaling(const Settings& settings, int64_t trained_context, Weights& weights, Rope& rope) {
  const std::string type = settings.text("rope.scaling.type", "linear");
  // For these two keys, 0 means that they are not set.
  const double stated_factor = settings.real("rope.scaling.factor", settings.real("rope.scale_linear", 0));
  const int64_t stated_context = settings.integer("rope.scaling.original_context_length", 0, Settings::kMaxLength, 0);
  const double factor = stated_factor > 0 ? stated_factor : 1;
  const int64_t original_context = stated_context > 0 ? stated_context : trained_context;
  rope.magnitude = settings.positive("rope.scaling.attn_factor", 1);

  if (type == "yarn") {
    settings.refuse(std::to_array<Refusal>({{"rope.scaling.yarn_ext_factor", "YaRN's extrapolation factor", 1}}));
    rope.scaling = YarnScaling{factor, settings.positive("rope.scaling.yarn_beta_fast", 32),
                               settings.positive("rope.scaling.yarn_beta_slow", 1), original_context,
                               settings.flag("rope.scaling.yarn_truncate", true)};
    rope.magnitude *= settings.positive("rope.scaling.yarn_attn_factor", yarn_magnitude(factor));
    return;
  }
  if (type != "none" && type != "linear" && type != "longrope") {
    settings.unsupported("rope.scaling.type", "that scaling of RoPE");
  }
  if (type != "none") rope.linear_factor = factor;
  if (type == "longrope" || weights.has("rope_factors_long.weight")) {
    rope.scaling = FactorScaling{take_factors(weights, "rope_factors_short.weight", rope),
                                 take_factors(weights, "rope_factors_long.weight", rope), original_context};
  } else if (weights.has("rope_freqs.weight")) {
    const std::vector<float> factors = take_factors(weights, "rope_freqs.weight", rope);
    rope.scaling = FactorScaling{factors, factors, original_context};
  }
}

void read_rope(const Settings& settings, Weights& weights, Description& model) {
  Rope plain;
  plain.size = settings.size("rope.dimension_count", model.head_size);
  check_head(model.head_size, plain.size);
  plain.base = settings.positive("rope.freq_base", 10000);
  plain.interleaved = model.architecture->interleaved_in_gguf;
  model.rope = plain;
  read_scaling(settings, model.trained_context, weights, model.rope);

  const bool has_its_own = model.architecture->windows == Windows::Periodic;
  model.windowed_rope = has_its_own ? plain : model.rope;
  model.windowed_rope.base = settings.positive("rope.freq_base_swa", has_its_own ? 10000 : plain.base);
}

double attention_scale_of(const Settings& settings, const Description& model) {
  if (const double stated = settings.real("attention.scale", 0); stated > 0) return stated;
  // No key holds Gemma's query_pre_attn_scalar. It is the head size, except in the 27B model, which has 62 layers.
  const bool is_gemma_27b = model.architecture->gemma && model.windows.size() == 62;
  return 1 / std::sqrt(static_cast<double>(is_gemma_27b ? model.width / model.heads : model.head_size));
}

std::vector<int64_t> read_end_tokens(const Metadata& metadata) {
  const Settings tokenizer = settings_under(metadata, "tokenizer.ggml.");
  std::vector<int64_t> ids;
  for (const std::string_view key : {"eos_token_id", "eos_token_ids", "eot_token_id", "eom_token_id"}) {
    for (const int64_t id : tokenizer.integers(key)) ids.push_back(id);
  }
  const auto found = metadata.find("tokenizer.ggml.tokens");
  const auto* tokens = found == metadata.end() ? nullptr : std::get_if<std::vector<std::string>>(&found->second);
  for (int64_t id = 0; tokens != nullptr && id < std::ssize(*tokens); ++id) {
    if (is_end_marker((*tokens)[id])) ids.push_back(id);
  }
  return ids;
}

}  // namespace

Description describe_gguf(const Metadata& metadata, Weights& weights) {
  const Settings general = settings_under(metadata, "general.");
  const Architecture& architecture = find_architecture(&Architecture::gguf_name, general.text("architecture"));
  if (general.text("type", "model") == "adapter") general.unsupported("type", "a LoRA adapter");
  const Settings settings = settings_under(metadata, cat(architecture.gguf_name, '.'));
  settings.refuse(kRefusals);

  Description model;
  model.architecture = &architecture;
  model.vocabulary = vocabulary_of(weights);
  model.width = settings.size("embedding_length");
  model.mlp_width = uniform_size(settings, "feed_forward_length");
  model.heads = uniform_size(settings, "attention.head_count");
  model.kv_heads = uniform_size(settings, "attention.head_count_kv", model.heads);
  model.head_size = settings.size("attention.key_length", model.width / model.heads);
  if (settings.size("attention.value_length", model.head_size) != model.head_size) {
    settings.unsupported("attention.value_length", cat("a size other than the keys' ", model.head_size));
  }
  model.trained_context = settings.length("context_length");
  model.epsilon = settings.real("attention.layer_norm_rms_epsilon");
  model.activation = architecture.gemma ? op::Activation::GeluTanh : op::Activation::Silu;
  model.windows = read_windows(settings, architecture);
  read_rope(settings, weights, model);
  model.attention_scale = attention_scale_of(settings, model);
  model.names = gguf_names();
  model.may_tie = true;
  model.end_tokens = read_end_tokens(metadata);

  // A vision encoder and its projector.
  weights.drop_if([](std::string_view name) { return name.starts_with("v.") || name.starts_with("mm."); });
  return model;
}

}  // namespace hotgraph::llm
