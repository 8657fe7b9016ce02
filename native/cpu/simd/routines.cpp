// Built once for each instruction set, with HOTGRAPH_ISA as its name.

#include "cpu/simd/routines.h"

#include "cpu/simd/depthwise.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/matvec.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/patch.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/winograd.h"

#define HOTGRAPH_QUOTE(name) #name
#define HOTGRAPH_NAME_OF(macro) HOTGRAPH_QUOTE(macro)

namespace hotgraph::cpu::HOTGRAPH_ISA {

const DecodingRoutines& decoding_routines();
const IntegerRoutines& integer_routines();

const Routines& routines() {
  static constexpr Routines kRoutines{
      .name = HOTGRAPH_NAME_OF(HOTGRAPH_ISA),
      .panel_width = kPanelWidth,
      .multiply = multiply,
      .dot_rows = dot_rows,
      .blend_rows = blend_rows,
      .finish = finish,
      .depthwise = depthwise,
      .patch_sum = fold_patch<Fold::Sum>,
      .patch_max = fold_patch<Fold::Max>,
      .winograd_filters = winograd_filters,
      .winograd_input = winograd_input,
      .winograd_output = winograd_output,
      .norm = norm,
      .softmax = softmax,
      .softmax_piece = softmax_piece,
      .softmax_pieces = softmax_pieces,
      .add_columns = add_columns,
      .scale = scale,
      .loop = vector_loop,
      .from_f16 = widen_loop<from_f16>,
      .from_bf16 = widen_loop<from_bf16>,
      .to_f16 = narrow_loop<to_f16>,
      .to_bf16 = narrow_loop<to_bf16>,
      .decoding = decoding_routines,
      .integer = integer_routines,
  };
  return kRoutines;
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
