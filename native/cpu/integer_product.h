#pragma once

#include "cpu/panels.h"
#include "cpu/simd/integer.h"

// What the kernels of quantized graphs share.

namespace hotgraph::cpu {

/// The result of an IntegerProduct, as a matrix with a row for each pixel.
class IntegerResult {
 public:
  IntegerResult(const Problem& problem, const op::IntegerProduct& product);

  IntegerOutput output(const Arguments& arguments) const;
  /// Applies to a block what the inner loops leave of the epilogue.
  void finish(const Routines& simd, const Arguments& arguments, int64_t row, int64_t rows, int64_t column,
              int64_t columns) const;

 private:
  op::Epilogue epilogue_;
  int64_t stride_;
  bool calibrated_, rounds_;
};

/// Multiplies one block again and again in the first-level cache, by the quickest method. Gives the operations done.
double repeat_integer_block(const Routines& simd);

/// These give no kernel for a problem that is not of their kind.
Selection select_integer_depthwise(Context context, const Problem& problem, const op::IntegerProduct& product);
Selection select_for_codes(Context context, const Problem& problem, const op::Map& map);
Selection select_for_codes(Context context, const Problem& problem, const op::Pool& pool);

}  // namespace hotgraph::cpu
