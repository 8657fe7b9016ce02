// Built once for each instruction set, with HOTGRAPH_ISA as its name.

#include "cpu/simd/decoding.h"

#include "cpu/simd/opposed.h"
#include "cpu/simd/quantized.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/widening.h"

namespace hotgraph::cpu::HOTGRAPH_ISA {

const DecodingRoutines& decoding_routines() {
  static constexpr DecodingRoutines kRoutines{
      .lanes = kLanes,
      .round_row = round_row,
      .multiply_quantized = multiply_quantized,
      .oppose_row = kSumsPairs ? oppose_row : nullptr,
      .multiply_opposed = kSumsPairs ? multiply_opposed : nullptr,
      .dequantize_row = dequantize_row,
      .multiply_widening = multiply_widening,
      .peak = peak_of,
  };
  return kRoutines;
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
