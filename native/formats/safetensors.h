#pragma once

#include <filesystem>

#include "formats/stored_tensor.h"

namespace hotgraph {

/// Maps a safetensors file, or every shard that an index lists if the path ends in ".json".
/// Throws ModelError or UnsupportedError, with the path. 8-bit floats are unsupported unless the caller takes them.
StoredTensors read_safetensors(const std::filesystem::path& path, bool takes_float8 = false);

}  // namespace hotgraph
