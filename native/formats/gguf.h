#pragma once

#include <filesystem>

#include "formats/stored_tensor.h"
#include "hotgraph/language_model.h"

namespace hotgraph {

struct Gguf {
  Metadata metadata;
  StoredTensors tensors;
};

/// Maps a little-endian file of version 2 or 3, or every part of a split model given any one of them.
/// Throws ModelError or UnsupportedError, with the path.
Gguf read_gguf(const std::filesystem::path& path);

}  // namespace hotgraph
