#pragma once

// What the targets for GGUF and safetensors share. Those readers take paths.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "formats/stored_tensor.h"
#include "hotgraph/error.h"
#include "llm/checkpoint.h"

namespace hotgraph::fuzz {

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "hotgraph-fuzz-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) std::abort();
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  std::filesystem::path write(std::string_view name, std::string_view bytes) const {
    std::filesystem::remove(path_ / name);
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

/// Any other exception is a finding.
void allowing_refusal(const auto& read) {
  try {
    read();
  } catch (const Error&) {
  }
}

inline void read_every_byte(const StoredTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const HostTensor stored = tensor.load();
    HostTensor::copy_of(stored, stored.data, stored.strides);
    if (tensor.format != Quant::None || is_float(tensor.dtype)) tensor.load_floats();
  }
}

inline void read_as_language_model(const std::filesystem::path& path) {
  const llm::Checkpoint model = llm::read_checkpoint(path, {});
  std::vector<ConstantPtr> constants{model.embedding.data, model.head.data, model.final_gain};
  for (const llm::Layer& layer : model.layers) {
    constants.insert(constants.end(), {layer.rotation.frequencies, layer.attention_gain, layer.query_gain});
    for (const auto* part : {&layer.query, &layer.key, &layer.value, &layer.output, &layer.up, &layer.down}) {
      constants.insert(constants.end(), {part->weight.data, part->bias});
    }
  }
  for (const ConstantPtr& constant : constants) {
    if (constant) constant->host();
  }
}

}  // namespace hotgraph::fuzz
