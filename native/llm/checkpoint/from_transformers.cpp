#include <cmath>

#include "base/text.h"
#include "formats/context.h"
#include "llm/checkpoint/description.h"
#include "llm/checkpoint/settings.h"

// The keys, their defaults and which of two keys wins are as in transformers.

namespace hotgraph::llm {
namespace {

constexpr std::string_view kFull = "full_attention", kSliding = "sliding_attention";
constexpr std::string_view kOriginalContext = "original_max_position_embeddings";

constexpr auto kRefusals = std::to_array<Refusal>({
    {"quantization_config", "a quantized safetensors checkpoint"},
    {"quantization", "a quantized safetensors checkpoint"},
    {"num_experts", "a mixture of experts"},
    {"num_local_experts", "a mixture of experts"},
    {"attn_logit_softcapping", "softcapping"},
    {"final_logit_softcapping", "softcapping"},
    {"use_bidirectional_attention", "bidirectional attention"},
    {"is_causal", "bidirectional attention", 1},
    {"attention_chunk_size", "chunked attention"},
    {"dual_chunk_attention_config", "chunked attention"},
    {"clip_qkv", "clamping q, k and v"},
    {"rope_interleaved", "interleaved RoPE in safetensors"},
    {"per_layer_config", "a size for each layer"},
});

constexpr auto kRopeRefusals = std::to_array<Refusal>({
    {"mrope_section", "multimodal RoPE"},
    {"alpha", "dynamic RoPE"},
    {"llama_4_scaling_beta", "an attention temperature"},
    {"extrapolation_factor", "YaRN's extrapolation factor", 1},
    {"short_mscale", "an attention factor for each length"},
    {"long_mscale", "an attention factor for each length"},
});

op::Activation read_activation(const Settings& config, const Architecture& architecture) {
  const std::string_view key = architecture.gemma ? "hidden_activation" : "hidden_act";
  const std::string name = config.text(key, architecture.gemma ? "gelu_pytorch_tanh" : "silu");
  if (name == "silu" || name == "swish") return op::Activation::Silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return op::Activation::GeluTanh;
  config.unsupported(key, "a gate other than silu or gelu_pytorch_tanh");
}

bool is_windowed(const Settings& config, Windows rule, int64_t layer, int64_t layers) {
  if (config.has("layer_types")) {
    const Json& type = config.list("layer_types", layers)[layer];
    const std::string* name = type.as<std::string>();
    if (name == nullptr || (*name != kFull && *name != kSliding)) {
      fail<UnsupportedError>("layer_types holds ", type, ", but only ", kFull, " and ", kSliding, " are supported");
    }
    return *name == kSliding;
  }
  if (rule == Windows::Periodic) return (layer + 1) % config.size("sliding_window_pattern", 6) != 0;
  if (rule == Windows::Never || !config.has("sliding_window")) return false;
  return rule == Windows::Always || (config.flag("use_sliding_window", false) &&
                                     layer >= config.integer("max_window_layers", 0, Settings::kMaxSize));
}

std::vector<int64_t> read_windows(const Settings& config, Windows rule) {
  const int64_t layers = config.integer("num_hidden_layers", 1, kMaxLayers);
  std::vector<int64_t> windows(layers);
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (!is_windowed(config, rule, layer, layers)) continue;
    if (rule == Windows::Never) config.unsupported("layer_types", "a sliding window in this architecture");
    if (rule == Windows::LastLayers && !config.flag("use_sliding_window", false)) {
      config.invalid("use_sliding_window", cat("true where layer_types holds ", kSliding));
    }
    windows[layer] = config.length("sliding_window");
  }
  return windows;
}

/// The RoPE parameters of one type of layer, from either the old keys or the new.
Settings rope_parameters(const Settings& config, const Architecture& architecture, std::string_view layer_type) {
  const Settings old_form = config.section("rope_scaling"), new_form = config.section("rope_parameters");
  const auto is_nested = [](const Settings& form) { return form.has(kFull) || form.has(kSliding); };
  if (architecture.windows != Windows::Periodic) {
    const Settings& form = old_form.members().empty() ? new_form : old_form;
    return is_nested(form) ? form.section(layer_type) : form;
  }
  if (is_nested(old_form)) return old_form.section(layer_type);
  if (!new_form.members().empty() && !is_nested(new_form)) {
    config.invalid("rope_parameters", cat("split into ", kFull, " and ", kSliding));
  }
  const Settings own = new_form.section(layer_type);
  return layer_type == kFull && !old_form.members().empty() ? old_form.with_defaults(own) : own;
}

void read_scaling(const Settings& parameters, const Settings& config, const Description& model, Rope& rope) {
  const std::string_view type_key = parameters.has("rope_type") ? "rope_type" : "type";
  const std::string type = parameters.text(type_key, "default");
  if (type == "default") return;
  const int64_t original = config.length(kOriginalContext, parameters.length(kOriginalContext, model.trained_context));
  const double extension = static_cast<double>(model.trained_context) / static_cast<double>(original);

  if (type == "linear") {
    rope.linear_factor = parameters.positive("factor");
  } else if (type == "llama3") {
    rope.scaling = Llama3Scaling{parameters.positive("factor"), parameters.positive("low_freq_factor"),
                                 parameters.positive("high_freq_factor"), original};
  } else if (type == "longrope" || type == "su" || (type == "yarn" && model.architecture->yarn_is_longrope)) {
    rope.scaling = FactorScaling{parameters.positives("short_factor", rope.size / 2),
                                 parameters.positives("long_factor", rope.size / 2), original};
    const double usual = longrope_magnitude(parameters.positive("factor", extension), original);
    rope.magnitude = parameters.positive("attention_factor", usual);
  } else if (type == "yarn") {
    const double factor = parameters.positive("factor", extension);
    rope.scaling = YarnScaling{factor, parameters.positive("beta_fast", 32), parameters.positive("beta_slow", 1),
                               original, parameters.flag("truncate", true)};
    const double above = parameters.real("mscale", 0), below = parameters.real("mscale_all_dim", 0);
    const double usual =
        above > 0 && below > 0 ? yarn_magnitude(factor, above) / yarn_magnitude(factor, below) : yarn_magnitude(factor);
    rope.magnitude = parameters.positive("attention_factor", usual * parameters.positive("attn_factor", 1));
  } else {
    parameters.unsupported(type_key, "that scaling of RoPE");
  }
}

Rope read_rope(const Settings& config, const Description& model, std::string_view layer_type) {
  const Architecture& architecture = *model.architecture;
  const Settings parameters = rope_parameters(config, architecture, layer_type);
  parameters.refuse(kRopeRefusals);

  constexpr std::string_view kPartial = "partial_rotary_factor";
  const Settings& holder = parameters.has(kPartial) ? parameters : config;
  const double part = holder.positive(kPartial, 1);
  if (part > 1) holder.invalid(kPartial, "at most 1");
  if (part < 1 && !architecture.partial_rotation) holder.unsupported(kPartial, "partial RoPE in this architecture");

  Rope rope;
  rope.size = static_cast<int64_t>(static_cast<double>(model.head_size) * part);
  check_head(model.head_size, rope.size);
  const bool is_local = architecture.windows == Windows::Periodic && layer_type == kSliding;
  // Adding rope_scaling to a config in the new form leaves the base where it was.
  const double base = config.section("rope_parameters").positive("rope_theta", 1e4);
  rope.base =
      parameters.positive("rope_theta", config.positive(is_local ? "rope_local_base_freq" : "rope_theta", base));
  read_scaling(parameters, config, model, rope);
  return rope;
}

void read_biases(const Settings& config, Biases rule, Description& model) {
  const bool attention = rule != Biases::None && rule != Biases::QueryKeyValue && config.flag("attention_bias", false);
  model.query_key_value_bias = attention || rule == Biases::QueryKeyValue;
  model.output_bias = attention;
  model.mlp_bias = rule == Biases::AttentionAndMlp && config.flag("mlp_bias", false);
}

void add_end_tokens(const Settings& settings, Description& model) {
  for (const int64_t id : settings.integers("eos_token_id")) model.end_tokens.push_back(id);
}

/// Many a chat model's end of turn is known only to its tokenizer.
void add_tokenizer_end_tokens(const Settings& tokenizer, Description& model) {
  const auto content_of = [](const Json* token) {
    if (token != nullptr && token->find("content") != nullptr) token = token->find("content");
    return token != nullptr && token->as<std::string>() != nullptr ? *token->as<std::string>() : std::string();
  };
  const std::string end_of_text = content_of(tokenizer.find("eos_token"));
  const Settings added = tokenizer.section("added_tokens_decoder");
  for (const auto& [id, token] : added.members()) {
    const std::string content = content_of(&token);
    if (!is_end_marker(content) && (content.empty() || content != end_of_text)) continue;
    const Json number = parse_json(id);
    if (number.as<int64_t>() != nullptr) model.end_tokens.push_back(*number.as<int64_t>());
  }
}

void read_config(const Settings& file, Description& model) {
  const std::string model_type = file.text("model_type");
  const bool is_multimodal = model_type == "gemma3";
  const Architecture& architecture =
      find_architecture(&Architecture::model_type, is_multimodal ? "gemma3_text" : model_type);
  const Settings config =
      (is_multimodal ? file.section("text_config") : file).with_defaults({parse_json(architecture.defaults), ""});
  file.refuse(kRefusals);
  config.refuse(kRefusals);

  model.architecture = &architecture;
  model.vocabulary = config.size("vocab_size");
  model.width = config.size("hidden_size");
  model.mlp_width = config.size("intermediate_size");
  model.heads = config.size("num_attention_heads");
  model.kv_heads = config.size("num_key_value_heads", model.heads);
  model.head_size = config.size("head_dim", model.width / model.heads);
  model.trained_context = config.length("max_position_embeddings");
  model.epsilon = config.real("rms_norm_eps", 1e-6);
  model.attention_scale = 1 / std::sqrt(architecture.gemma ? config.positive("query_pre_attn_scalar")
                                                           : static_cast<double>(model.head_size));
  model.activation = read_activation(config, architecture);
  model.windows = read_windows(config, architecture.windows);
  model.rope = read_rope(config, model, kFull);
  model.windowed_rope = read_rope(config, model, kSliding);
  model.gain_offset = architecture.gemma ? 1 : 0;
  model.may_tie = file.flag("tie_word_embeddings", config.flag("tie_word_embeddings", false));
  read_biases(config, architecture.biases, model);
  add_end_tokens(file, model);
  add_end_tokens(config, model);
}

void read_file(const std::filesystem::path& path, void (*read)(const Settings&, Description&), Description& model) {
  const Settings settings(read_json_object(path), "");
  try {
    read(settings, model);
  } catch (const Error&) {
    rethrow_in(printable(path.native()), Blame::Model);
  }
}

}  // namespace

Description describe_transformers(const std::filesystem::path& folder) {
  Description model;
  read_file(folder / "config.json", read_config, model);
  for (const auto& [name, read] : {std::pair{"generation_config.json", &add_end_tokens},
                                   std::pair{"tokenizer_config.json", &add_tokenizer_end_tokens}}) {
    if (std::error_code ignored; std::filesystem::exists(folder / name, ignored)) read_file(folder / name, read, model);
  }
  return model;
}

TensorNames transformers_names(const Architecture& architecture, Weights& weights) {
  weights.drop_if([](std::string_view name) {
    if (name.starts_with("model.")) name.remove_prefix(name.find('.') + 1);
    return name.starts_with("vision_tower.") || name.starts_with("multi_modal_projector.") ||
           name.ends_with("rotary_emb.inv_freq");
  });
  // The decoder of a multimodal model has had two prefixes, and one that was saved without its head has none.
  std::string body = "model.";
  for (const std::string_view prefix : {"language_model.model.", "model.language_model.", ""}) {
    if (weights.has(cat(prefix, "layers.0.input_layernorm.weight"))) body = prefix;
  }
  return {.embedding = body + "embed_tokens",
          .final_norm = body + "norm",
          .head = weights.has("language_model.lm_head.weight") ? "language_model.lm_head" : "lm_head",
          .layers = body + "layers.",
          .attention_norm = "input_layernorm",
          .query = "self_attn.q_proj",
          .key = "self_attn.k_proj",
          .value = "self_attn.v_proj",
          .query_key_value = "self_attn.qkv_proj",
          .query_norm = "self_attn.q_norm",
          .key_norm = "self_attn.k_norm",
          .output = "self_attn.o_proj",
          .attention_output_norm = "post_attention_layernorm",
          .mlp_norm = architecture.output_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm",
          .gate = "mlp.gate_proj",
          .up = "mlp.up_proj",
          .gate_up = "mlp.gate_up_proj",
          .down = "mlp.down_proj",
          .mlp_output_norm = "post_feedforward_layernorm"};
}

}  // namespace hotgraph::llm
