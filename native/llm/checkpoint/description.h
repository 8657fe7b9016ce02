#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "llm/checkpoint/architectures.h"
#include "llm/checkpoint/rope.h"
#include "llm/checkpoint/weights.h"

namespace hotgraph::llm {

inline constexpr int64_t kMaxLayers = 4096;

/// What a format calls each tensor, without ".weight" or ".bias".
struct TensorNames {
  std::string embedding, final_norm, head;
  std::string layers;  ///< The names below come after this, the layer's index and a dot.
  std::string_view attention_norm, query, key, value, query_key_value, query_norm, key_norm, output;
  std::string_view attention_output_norm, mlp_norm, gate, up, gate_up, down, mlp_output_norm;
};

/// A decoder as the settings of either format state it. It has not been compared with the tensors yet.
struct Description {
  const Architecture* architecture = nullptr;
  int64_t vocabulary = 0, width = 0, mlp_width = 0;
  int64_t heads = 0, kv_heads = 0, head_size = 0;
  int64_t trained_context = 0;
  double epsilon = 0, attention_scale = 0;
  op::Activation activation = op::Activation::Silu;

  std::vector<int64_t> windows;  ///< One for each layer, and 0 where it has none.
  Rope rope, windowed_rope;

  TensorNames names;
  float gain_offset = 0;
  bool may_tie = false;  ///< Whether one stored matrix may serve as both the embedding and the head.
  /// Empty where the tensors alone say so.
  std::optional<bool> query_key_value_bias, output_bias, mlp_bias;

  std::vector<int64_t> end_tokens;
};

/// Takes the tensors that hold RoPE's factors, and drops those that play no part.
Description describe_gguf(const Metadata& metadata, Weights& weights);
/// From config.json and the files beside it. Leaves `names` empty, so that no tensor is read for a model that is
/// refused.
Description describe_transformers(const std::filesystem::path& folder);
/// The names under which these tensors hold the decoder. Drops those that play no part.
TensorNames transformers_names(const Architecture& architecture, Weights& weights);

/// Whether a token's text is one that chat models commonly end a text or a turn with.
bool is_end_marker(std::string_view token);
/// Throws unless the attention kernels can take heads of this size, with this many of their elements rotated.
void check_head(int64_t head_size, int64_t rotated);

}  // namespace hotgraph::llm
