#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hotgraph/language_model.h"
#include "ir/constant.h"

// A decoder as its file describes it, in one form for every architecture and format. Every size has been checked
// against the tensors, and every constant is a weight that is loaded when it is packed.

namespace hotgraph::llm {

/// One row for each output, stored as base/quant.h says.
struct Matrix {
  ConstantPtr data;
  Quant format = Quant::None;
};

struct Projection {
  Matrix weight;
  ConstantPtr bias;  ///< float32, or null.
};

/// As op::CachedAttention takes it, with any scaling already applied for the context.
struct Rotation {
  ConstantPtr frequencies;
  float magnitude = 1;
  bool interleaved = false;
};

/// Gains are float32 and multiply as they are: one that a file stores less 1 has had it added. Those that an
/// architecture lacks are null.
struct Layer {
  ConstantPtr attention_gain, query_gain, key_gain, attention_output_gain;
  Projection query, key, value, output;
  Rotation rotation;
  int64_t window = 0;

  ConstantPtr mlp_gain, mlp_output_gain;
  Projection gate, up, down;
};

struct Checkpoint {
  std::string name;  ///< The path, fit to print.
  LanguageModelInfo info;
  Metadata metadata;

  int64_t heads = 0, kv_heads = 0, head_size = 0;
  float epsilon = 0;
  float embedding_scale = 1;
  float attention_scale = 1;
  op::Activation activation = op::Activation::Silu;

  Matrix embedding;
  std::vector<Layer> layers;
  ConstantPtr final_gain;
  Matrix head;  ///< The embedding's own constant where the two are tied.
};

/// Reads a GGUF file (any one of a split model's), or a folder with config.json and safetensors (or a file in it).
/// Uses `context` and `quantize` of the options. Throws ModelError, UnsupportedError or, for the options, InputError.
Checkpoint read_checkpoint(const std::filesystem::path& path, const LanguageModelOptions& options);

}  // namespace hotgraph::llm
