// A short transform is one matrix product. A long one is split into short ones (Cooley and Tukey), and one of a prime
// length becomes a convolution (Bluestein), so every length takes n log n. Angles are reduced in integers and their
// cosines taken in float64, so each table is right to its last bit.

#include "compose/fourier.h"

#include <bit>
#include <numbers>

#include "compose/basics.h"

namespace hotgraph::compose {
namespace {

/// The tables of all the lengths up to this are small together, so they may be weights whatever the shapes do.
constexpr int64_t kLongestFactor = 64;
/// At about this length, one product was measured to take the CPU as long as two and the transposes round them.
constexpr int64_t kLongestProduct = 512;

class Transformer {
 public:
  Transformer(Builder& builder, DType dtype, bool fixed_length)
      : b_(builder), dtype_(dtype), fixed_length_(fixed_length) {}

  /// x has at most `length` samples.
  Value by_product(Value x, int64_t length, int64_t bins, int64_t parts, int sign) {
    const int64_t given = x->shape[1], samples = x->shape[2];
    Value table = b_.folded([&] {
      Value turns = b_.mul(b_.mul(along_axis(b_, b_.iota(samples), 1, 4), b_.iota(bins)), sign);
      Value quarters = b_.sub(along_axis(b_, b_.iota(given), 0, 4), along_axis(b_, b_.iota(parts), 2, 4));
      return b_.reshape(cosine(turns, length, quarters), {given * samples, parts * bins});
    });
    return b_.reshape(b_.matmul(b_.reshape(x, {x->shape[0], given * samples}), table), {x->shape[0], parts, bins});
  }

  /// All the bins of a transform that is as long as x.
  Value whole(Value x, int sign) {
    const int64_t length = x->shape[2];
    if (length <= kLongestFactor) return by_product(x, length, length, 2, sign);
    int64_t factor = 1;
    for (int64_t candidate = 2; candidate * candidate <= length; ++candidate) {
      if (length % candidate == 0) factor = candidate;
    }
    return factor > 1 ? by_factors(x, factor, length / factor, sign) : by_convolution(x, sign);
  }

 private:
  /// cos(2 pi (turns / length + quarters / 4))
  Value cosine(Value turns, int64_t length, Value quarters) {
    const auto period = static_cast<double>(4 * length);
    Value steps = b_.map(ScalarOp::Mod, b_.add(b_.mul(turns, 4), b_.mul(quarters, period / 4)), period);
    return b_.cast(b_.map(ScalarOp::Cos, {b_.mul(b_.cast(steps, DType::F64), 2 * std::numbers::pi / period)}), dtype_);
  }

  /// exp(2 pi i turns / length), as [rows, 2, columns] for turns [rows, 1, columns].
  Value rotation(Value turns, int64_t length) {
    return cosine(turns, length, along_axis(b_, b_.integers(Dims{0, -1}), 1, 3));
  }

  template <class Make>
  Value table(Make make) {
    return fixed_length_ ? b_.folded(make) : make();
  }

  /// The complex product of x [..., 1 or 2, columns] and factors [rows, 2, columns].
  Value times(Value x, Value factors) {
    if (x->shape[-2] == 1) return b_.mul(x, factors);
    Value real = table([&] { return b_.slice(factors, 1, 0, 1); });
    Value signed_imaginary = table([&] {
      return b_.mul(b_.slice(factors, 1, 1, 1), b_.cast(along_axis(b_, b_.integers(Dims{-1, 1}), 1, 3), dtype_));
    });
    return b_.add(b_.mul(x, real), b_.mul(flipped(b_, x, x->rank() - 2), signed_imaginary));
  }

  /// Transforms the last axis of [rows, others, parts, samples].
  Value each(Value x, int sign) {
    return b_.reshape(whole(b_.reshape(x, {extent_of(x, 0, 2), x->shape[2], x->shape[3]}), sign),
                      with_extent(x->shape, 2, 2));
  }

  /// Sample j1 * second + j2 goes into bin k1 + first * k2.
  Value by_factors(Value x, int64_t first, int64_t second, int sign) {
    const int64_t rows = x->shape[0], length = first * second;
    Value twiddles = table(
        [&] { return rotation(b_.mul(b_.mul(along_axis(b_, b_.iota(second), 0, 3), b_.iota(first)), sign), length); });
    Value columns = each(b_.permute(b_.reshape(x, {rows, x->shape[1], first, second}), {0, 3, 1, 2}), sign);
    Value bins = each(b_.swap_axes(times(columns, twiddles), 1, 3), sign);
    return b_.reshape(b_.permute(bins, {0, 2, 3, 1}), {rows, 2, length});
  }

  /// With 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp, between two products with one.
  Value by_convolution(Value x, int sign) {
    const int64_t length = x->shape[2];
    const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
    const auto chirp_at = [&](Value j, int direction) {
      Value squares = b_.map(ScalarOp::Mod, b_.mul(j, j), static_cast<double>(2 * length));
      return rotation(along_axis(b_, b_.mul(squares, direction), 2, 3), 2 * length);
    };
    Value chirp = table([&] { return chirp_at(b_.iota(length), sign); });
    Value filter = table([&] {
      Value distance = b_.map(ScalarOp::Min, {b_.iota(size), b_.sub(static_cast<double>(size), b_.iota(size))});
      return b_.div(whole(chirp_at(distance, -sign), -1), static_cast<double>(size));
    });
    Value spectrum = whole(padded(b_, times(x, chirp), 2, 0, size - length), -1);
    return times(b_.slice(whole(times(spectrum, filter), 1), 2, 0, length), chirp);
  }

  Builder& b_;
  DType dtype_;
  bool fixed_length_;
};

}  // namespace

Value fourier(Builder& b, Value x, const Fourier& transform) {
  Transformer transformer(b, x->dtype, transform.fixed_length);
  const int64_t parts = transform.real_result ? 1 : 2;
  const int sign = transform.inverse ? 1 : -1;
  const int64_t missing = transform.length - x->shape[2];
  if (transform.length <= (transform.fixed_length ? kLongestProduct : kLongestFactor)) {
    // A table for each number of samples would add up, so only the half that a real inverse reads has its own.
    const bool is_half_spectrum = x->shape[2] == transform.length / 2 + 1;
    return transformer.by_product(is_half_spectrum ? x : padded(b, x, 2, 0, missing), transform.length, transform.bins,
                                  parts, sign);
  }
  Value all = transformer.whole(padded(b, x, 2, 0, missing), sign);
  return b.slice(b.slice(all, 1, 0, parts), 2, 0, transform.bins);
}

}  // namespace hotgraph::compose
