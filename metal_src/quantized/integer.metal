// IntegerProduct without tiles. For narrow groups a thread makes one sum, and the cache bounds it. Few rows of a matrix
// are taken as in products/matvec.metal, but each run's sum is added as an integer.

#include "products/matvec.metal"
#include "quantized/integers.metal"

kernel void integer_direct(constant DirectArgs& direct [[buffer(0)]], OUTPUT_PARAMETERS, INTEGER_PARAMETERS,
                           uint first [[thread_position_in_grid]], uint threads [[threads_per_grid]]) {
  const IntegerOperands operands = INTEGER_OPERANDS;
  for (long item = direct.first + first; item < direct.end; item += threads) {
    const DirectItem at = direct_item(direct, item);
    const int sum = window_dot<int>(operands.row(at.group, at.pixel), operands.column(at.group, at.column), 0);
    operands.store(at.group, at.pixel, at.column, int4(sum), 1);
  }
}

kernel void integer_few_rows(MATVEC_PARAMETERS, INTEGER_PARAMETERS) {
  const IntegerOperands operands = INTEGER_OPERANDS;
  const Matvec work(matvec, group, index);
  const WindowRow<Elements<uchar>> row = operands.row(work.batch, work.row);
  int4 sums = int4(0);
  for (uint k = work.team.member * kMatvecRun; k < work.depth; k += work.team.size * kMatvecRun) {
    const Run<kMatvecRun> codes = row.under<kMatvecRun>(Tap{0, 0, 0, 0}, k, work.depth - k);
    UNROLL for (uint i = 0; i < 4; ++i) {
      const Elements<char> column = operands.column(work.batch, min(work.column + i, output_args.columns - 1));
      sums[i] += int(dot_runs(codes, column.run<kMatvecRun>(k, 1, work.depth - k)));
    }
  }
  sums = work.joined(sums);
  if (work.stores()) operands.store(work.batch, work.row, work.column, sums, 4);
}
