#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "hotgraph/session.h"

namespace hotgraph {

namespace detail {
class Decoder;
}

/// A GGUF file's key-value pairs, which hold its tokenizer and chat template. Strings are the file's own bytes.
using MetadataValue = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                                   std::vector<std::string>>;
using Metadata = std::map<std::string, MetadataValue, std::less<>>;

struct LanguageModelOptions {
  /// The most tokens that prompt and reply may have together. 0 means 4,096, or the model's own limit if that is less.
  int64_t context = 0;
  /// "q8_0" or "q4_0" quantizes the matrices that are stored as floats. Empty keeps them.
  std::string quantize;
  DType kv_dtype = DType::F16;
  /// Told the bytes of weights that are on the device so far, and their total. It may throw to end the load.
  std::function<void(size_t done, size_t total)> on_progress;
  /// Called between the chunks of a prompt. It may throw to end the call, which leaves the model usable.
  std::function<void()> on_chunk;
  bool fuse = true;             ///< As in SessionOptions.
  bool checks = false;          ///< As in SessionOptions.
  bool stream_weights = false;  ///< As in SessionOptions.
};

struct LanguageModelInfo {
  std::string architecture;
  int64_t vocabulary = 0;
  int64_t context = 0;          ///< As loaded.
  int64_t trained_context = 0;  ///< As the file states it.
  /// Every token that the files say ends a text or a turn.
  std::vector<int64_t> end_tokens;
};

struct GenerationOptions {
  int64_t max_tokens = 128;
  float temperature = 0;  ///< 0 is greedy.
  int top_k = 0;          ///< 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;  ///< For the tokens of the prompt and of the reply.
  std::optional<uint64_t> seed;
  bool ignore_eos = false;
};

/// The tokens of one reply, computed as they are asked for.
class HOTGRAPH_API Generation {
 public:
  /// Empty after `max_tokens`, at an end token (which is not given), when the context is full, and once the model has
  /// been given other work. The first call reads the prompt.
  std::optional<int64_t> next() const;

 private:
  friend class LanguageModel;
  Generation(std::shared_ptr<detail::Decoder> decoder, uint64_t serial)
      : decoder_(std::move(decoder)), serial_(serial) {}
  std::shared_ptr<detail::Decoder> decoder_;
  uint64_t serial_;
};

/// A decoder with its KV cache, on token ids. Copies of this handle share it, and calls take turns.
class HOTGRAPH_API LanguageModel {
 public:
  /// A GGUF file, or a folder with config.json and safetensors. The files are mapped, and must not change.
  LanguageModel(const std::filesystem::path& path, const DeviceRuntime& runtime,
                const LanguageModelOptions& options = {});

  const LanguageModelInfo& info() const;
  /// Empty for safetensors.
  const Metadata& metadata() const;

  /// Ends the generation before it. The part of the prompt that the cache already holds is not computed again.
  Generation generate(std::span<const int64_t> prompt, const GenerationOptions& options = {}) const;
  /// float32 [ids, vocabulary]: what follows each token. The prompt is read `chunk` tokens at a time, or with 0 as
  /// generate() reads it.
  HostArray logits(std::span<const int64_t> ids, int64_t chunk = 0) const;
  /// How many tokens the cache holds.
  int64_t cached_tokens() const;
  /// Forgets them.
  void reset() const;

  /// The plan of a step that takes this many tokens and samples the next.
  PlanInfo explain(int64_t tokens = 1) const;
  void close() const;

 private:
  std::shared_ptr<detail::Decoder> impl_;
};

}  // namespace hotgraph
