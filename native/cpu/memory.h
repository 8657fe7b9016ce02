#pragma once

#include <memory>

#include "device/backend.h"

namespace hotgraph::cpu {

/// A large block is a mapping of its own, which goes back to the system when it is freed. Throws OutOfMemoryError.
std::unique_ptr<Buffer> allocate_buffer(size_t bytes);

}  // namespace hotgraph::cpu
