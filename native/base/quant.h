#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace hotgraph {

// One row for each of GGUF's block formats: enumerator, GGUF's type number, and the elements and bytes of a block.
#define HOTGRAPH_QUANT_FORMATS(X) \
  X(Q4_0, 2, 32, 18)              \
  X(Q4_1, 3, 32, 20)              \
  X(Q5_0, 6, 32, 22)              \
  X(Q5_1, 7, 32, 24)              \
  X(Q8_0, 8, 32, 34)              \
  X(Q2_K, 10, 256, 84)            \
  X(Q3_K, 11, 256, 110)           \
  X(Q4_K, 12, 256, 144)           \
  X(Q5_K, 13, 256, 176)           \
  X(Q6_K, 14, 256, 210)           \
  X(IQ4_NL, 20, 32, 18)           \
  X(IQ4_XS, 23, 256, 136)

/// How a matrix of n rows and k columns is stored. With None it is a float tensor [n, k] of float16, bfloat16 or
/// float32. Otherwise it is uint8 [n, row_bytes(format, k)]: each row is whole blocks, as GGUF lays them out.
enum class Quant : uint8_t {
  None,
#define X(name, number, elements, bytes) name,
  HOTGRAPH_QUANT_FORMATS(X)
#undef X
};

struct QuantInfo {
  std::string_view name;
  int gguf_type;
  int64_t block_elements;
  int64_t block_bytes;
};

/// None counts as blocks of one element and one "byte", so the two functions below hold for it too.
constexpr QuantInfo info_of(Quant format) {
  switch (format) {
#define X(name, number, elements, bytes) \
  case Quant::name: return {#name, number, elements, bytes};
    HOTGRAPH_QUANT_FORMATS(X)
#undef X
    case Quant::None: break;
  }
  return {"float", -1, 1, 1};
}

constexpr int64_t row_bytes(Quant format, int64_t columns) {
  return columns / info_of(format).block_elements * info_of(format).block_bytes;
}
constexpr int64_t columns_of(Quant format, int64_t row_length) {
  return row_length / info_of(format).block_bytes * info_of(format).block_elements;
}

/// Both take whole blocks at any alignment. Only Q8_0 and Q4_0 can be made.
void dequantize(Quant format, const std::byte* blocks, float* values, int64_t count);
void quantize(Quant format, const float* values, std::byte* blocks, int64_t count);

}  // namespace hotgraph
