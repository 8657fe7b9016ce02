#pragma once

#include "base/quant.h"

// From GGUF's blocks to the form of quant_layout.h.

namespace hotgraph::cpu {

int64_t repacked_row_bytes(Quant format, int64_t columns);

/// Writes the first `rows` rows of a wide panel whose vectors have this many lanes, and leaves the others as they are.
void repack_panel(Quant format, const std::byte* from, int64_t rows, int64_t columns, int64_t lanes, std::byte* to);

}  // namespace hotgraph::cpu
