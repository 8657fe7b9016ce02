#pragma once

#include <cstdint>

namespace hotgraph::cuda {

/// How operands are multiplied. Sums are float32 in every case.
enum class Math : uint8_t { F16, BF16, TF32, F32 };

constexpr int element_bytes(Math math) { return math == Math::F16 || math == Math::BF16 ? 2 : 4; }

/// The unit of a copy to shared memory. Rows of both operands start on a chunk and hold whole chunks.
inline constexpr int kChunkBytes = 16;

}  // namespace hotgraph::cuda
