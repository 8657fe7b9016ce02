#pragma once

#include <cstdint>
#include <string_view>

namespace hotgraph::llm {

/// Which layers have a sliding window, where config.json does not list them.
enum class Windows : uint8_t {
  Never,
  Always,
  LastLayers,  ///< With use_sliding_window, those from max_window_layers on.
  Periodic,    ///< All but the last of every sliding_window_pattern. They have a RoPE of their own.
};

/// Which projections have a bias in transformers.
enum class Biases : uint8_t {
  None,
  QueryKeyValue,
  Attention,        ///< All four, with attention_bias.
  AttentionAndMlp,  ///< Also the MLP's, with mlp_bias.
};

/// How a family of models differs from Llama.
struct Architecture {
  std::string_view model_type;  ///< In config.json.
  std::string_view gguf_name;
  Windows windows = Windows::Never;
  Biases biases = Biases::None;
  bool interleaved_in_gguf = false;  ///< Conversion reorders the rows of q and k.
  bool head_norms = false;           ///< RMSNorm on each head of q and k.
  bool output_norms = false;         ///< RMSNorm on the results of attention and of the MLP.
  bool fused = false;                ///< One matrix holds q, k and v, and another the gate and up.
  bool partial_rotation = false;
  bool yarn_is_longrope = false;  ///< As its first releases named it.
  /// Embeddings are scaled by the root of their width, safetensors hold gains less 1, and the gate is GELU.
  bool gemma = false;
  /// What transformers takes for the keys that config.json leaves out, as JSON.
  std::string_view defaults;
};

/// The first whose `field` is `name`. Throws UnsupportedError, which lists the known ones.
const Architecture& find_architecture(std::string_view Architecture::* field, std::string_view name);

}  // namespace hotgraph::llm
