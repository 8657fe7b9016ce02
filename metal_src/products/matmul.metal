// MatMul without tiles: floats as in matvec.metal, and integers with a thread for each sum, which the cache bounds.

#include "products/matvec.metal"

kernel void matmul_few_rows(MATVEC_PARAMETERS, constant MatMulArgs& args [[buffer(5)]],
                            device const uchar* a [[buffer(6)]], device const uchar* b [[buffer(7)]]) {
  const Matvec work(matvec, group, index);
  work.multiply(factor_rows(a, args.dtype, args.a, work.batch, work.depth).from(work.row),
                factor_rows(b, args.dtype, args.b, work.batch, work.depth), OUTPUT);
}

/// Sums wrap round, so an unsigned type serves the signed one of its size too.
template <class Stored, class Sum>
inline void integer_sum(constant IntegerMatMulArgs& sizes, constant MatMulArgs& args, device const uchar* a,
                        device const uchar* b, device uchar* result, long item) {
  long batch = item;
  const long column = peel(batch, sizes.columns), row = peel(batch, sizes.rows);
  device const Stored* left = (device const Stored*)a + offset_in(args.a.matrices, batch) + row * args.a.row_stride;
  device const Stored* right = (device const Stored*)b + offset_in(args.b.matrices, batch) + column * args.b.row_stride;
  Sum sum = 0;
  for (long k = 0; k < sizes.depth; ++k) sum += Sum(left[k * args.a.stride]) * Sum(right[k * args.b.stride]);
  ((device Stored*)result)[item] = Stored(sum);
}

kernel void matmul_integers(constant IntegerMatMulArgs& sizes [[buffer(0)]], constant MatMulArgs& args [[buffer(1)]],
                            device const uchar* a [[buffer(2)]], device const uchar* b [[buffer(3)]],
                            device uchar* result [[buffer(4)]], uint first [[thread_position_in_grid]],
                            uint threads [[threads_per_grid]]) {
  for (long item = sizes.first + first; item < sizes.end; item += threads) {
    if (args.dtype <= DType::I8) {
      integer_sum<uchar, uint>(sizes, args, a, b, result, item);
    } else if (args.dtype <= DType::I16) {
      integer_sum<ushort, uint>(sizes, args, a, b, result, item);
    } else if (args.dtype <= DType::I32) {
      integer_sum<uint, uint>(sizes, args, a, b, result, item);
    } else {
      integer_sum<ulong, ulong>(sizes, args, a, b, result, item);
    }
  }
}
