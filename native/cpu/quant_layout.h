#pragma once

#include "base/quant.h"

// The one form into which all block formats are repacked, without loss.
//
// A weight is scale * (code - 2^(bits - 1)) + offset, or for the signed kinds of code, scale * code. A vector has one
// row of the matrix in each 32-bit lane, so no sum ever crosses lanes. For each of GGUF's blocks, a vector's rows hold
//   - one float16 factor each, and with a minimum a second one;
//   - for each 32 columns: in a block of 256, 16 bits of small scales each; and then `bits` vectors of codes.
// A quad is the codes of four adjacent columns, one in each byte of a lane. The eight quads are cut into planes of 8,
// 4, 2 and 1 bits, low bits first. A plane of b bits takes b vectors, and has quad q in vector q % b, at bit q / b * b.

namespace hotgraph::cpu {

/// The columns that share the scale of their activations.
inline constexpr int kBlockColumns = 32;
inline constexpr int kQuads = kBlockColumns / 4;

struct QuantLayout {
  enum Codes : uint8_t { kCentred, kSigned, kLevels };  ///< kLevels are indices of IQ4's signed values.
  enum Minimum : uint8_t { kNone, kAdded, kSubtracted };

  int bits;
  Codes codes;
  Minimum minimum;
  /// How many small scales 32 columns have. The scales, which are signed if there is no minimum, and then the minima,
  /// take a byte each, or four bits if there are four in all. Each multiplies its float16 factor.
  int small_scales;
};

consteval QuantLayout layout_of(Quant format) {
  using enum QuantLayout::Codes;
  using enum QuantLayout::Minimum;
  switch (format) {
    case Quant::Q4_0: return {4, kCentred, kNone, 0};
    case Quant::Q4_1: return {4, kCentred, kAdded, 0};
    case Quant::Q5_0: return {5, kCentred, kNone, 0};
    case Quant::Q5_1: return {5, kCentred, kAdded, 0};
    case Quant::Q8_0: return {8, kSigned, kNone, 0};
    case Quant::Q2_K: return {2, kCentred, kSubtracted, 2};
    case Quant::Q3_K: return {3, kCentred, kNone, 2};
    case Quant::Q4_K: return {4, kCentred, kSubtracted, 1};
    case Quant::Q5_K: return {5, kCentred, kSubtracted, 1};
    case Quant::Q6_K: return {6, kCentred, kNone, 2};
    case Quant::IQ4_NL: return {4, kLevels, kNone, 0};
    case Quant::IQ4_XS: return {4, kLevels, kNone, 1};
    case Quant::None: break;
  }
  return {};
}

/// Calls visit.operator()<format>() if it is a block format.
template <class Visit>
void with_format(Quant format, const Visit& visit) {
  switch (format) {
#define X(name, number, elements, bytes) \
  case Quant::name: return visit.template operator()<Quant::name>();
    HOTGRAPH_QUANT_FORMATS(X)
#undef X
    case Quant::None: break;
  }
}

}  // namespace hotgraph::cpu
