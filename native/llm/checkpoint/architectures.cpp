#include "llm/checkpoint/architectures.h"

#include <array>
#include <set>

#include "base/text.h"

namespace hotgraph::llm {
namespace {

constexpr auto kArchitectures = std::to_array<Architecture>({
    {.model_type = "llama",
     .gguf_name = "llama",
     .biases = Biases::AttentionAndMlp,
     .interleaved_in_gguf = true,
     .defaults = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
                     "num_attention_heads": 32, "max_position_embeddings": 2048})"},
    {.model_type = "mistral",
     .gguf_name = "llama",
     .windows = Windows::Always,
     .interleaved_in_gguf = true,
     .defaults = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
                     "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
                     "sliding_window": 4096})"},
    {.model_type = "qwen2",
     .gguf_name = "qwen2",
     .windows = Windows::LastLayers,
     .biases = Biases::QueryKeyValue,
     .defaults = R"({"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
                     "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768,
                     "sliding_window": 4096, "max_window_layers": 28})"},
    {.model_type = "qwen3",
     .gguf_name = "qwen3",
     .windows = Windows::LastLayers,
     .biases = Biases::Attention,
     .head_norms = true,
     .defaults = R"({"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
                     "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128,
                     "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28})"},
    {.model_type = "gemma3_text",
     .gguf_name = "gemma3",
     .windows = Windows::Periodic,
     .biases = Biases::Attention,
     .head_norms = true,
     .output_norms = true,
     .gemma = true,
     .defaults = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                     "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                     "max_position_embeddings": 131072, "sliding_window": 4096, "query_pre_attn_scalar": 256,
                     "rope_theta": 1e6, "tie_word_embeddings": true})"},
    {.model_type = "phi3",
     .gguf_name = "phi3",
     .windows = Windows::Always,
     .fused = true,
     .partial_rotation = true,
     .yarn_is_longrope = true,
     .defaults = R"({"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
                     "num_attention_heads": 32, "max_position_embeddings": 4096,
                     "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5})"},
});

}  // namespace

const Architecture& find_architecture(std::string_view Architecture::* field, std::string_view name) {
  std::set<std::string_view> known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.*field == name) return architecture;
    known.insert(architecture.*field);
  }
  fail<UnsupportedError>("the architecture ", quote(name), " is not supported, only ", join(known));
}

}  // namespace hotgraph::llm
