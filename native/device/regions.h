#pragma once

#include <cmath>

#include "ir/ops.h"

// Which pixels make up a bin of op::RegionPool, for the kernels of every back end.

#ifdef __CUDACC__
#define HOTGRAPH_ANY_DEVICE __host__ __device__
#else
#define HOTGRAPH_ANY_DEVICE
#endif

namespace hotgraph {

/// A bin along one axis: sample i of `count` lies at start + (i + 0.5) * step, and those outside [first, last) miss the
/// image. For Kind::Max, the bin is the pixels [first, last).
template <class T>
struct BinAxis {
  HOTGRAPH_ANY_DEVICE BinAxis(const op::RegionPool& pool, T low, T high, int64_t bin, int64_t bins, int64_t pixels)
      : extent(pixels) {
    low *= pool.scale;
    high *= pool.scale;
    if (pool.kind == op::RegionPool::Kind::Max) {
      const T size = std::fmax(std::round(high) - std::round(low) + 1, T{1}) / static_cast<T>(bins);
      first = within(std::round(low) + std::floor(static_cast<T>(bin) * size), extent);
      last = within(std::round(low) + std::ceil(static_cast<T>(bin + 1) * size), extent);
      return;
    }
    const T shift = pool.half_pixel ? T{0.5} : T{0}, span = (high - shift) - (low - shift);
    const T size = (pool.half_pixel ? span : std::fmax(span, T{1})) / static_cast<T>(bins);
    start = low - shift + static_cast<T>(bin) * size;
    count = last = pool.samples > 0 ? pool.samples : within(std::ceil(size), kMostSamples);
    step = size / static_cast<T>(count);
    if (pool.samples > 0) return;
    // A box may be far larger than the image, and must not take longer for that.
    first = within((-1 - start) / step - 2, count);
    last = within((static_cast<T>(extent) - start) / step + 2, count);
  }

  /// The two pixels round a sample, and the weight of the second.
  struct Sample {
    bool inside;
    int64_t low, high;
    T fraction;
  };

  HOTGRAPH_ANY_DEVICE Sample sample(int64_t i) const {
    const T position = start + (static_cast<T>(i) + T{0.5}) * step;
    const bool inside = position >= -1 && position <= static_cast<T>(extent);
    const int64_t low = within(position, extent - 1);
    if (low == extent - 1) return {inside, low, low, 0};
    return {inside, low, low + 1, std::fmax(position, T{0}) - static_cast<T>(low)};
  }

  /// Truncates into [0, most], with 0 for NaN.
  HOTGRAPH_ANY_DEVICE static int64_t within(T value, int64_t most) {
    return value >= static_cast<T>(most) ? most : value > 0 ? static_cast<int64_t>(value) : 0;
  }

  static constexpr int64_t kMostSamples = int64_t{1} << 24;
  int64_t extent, count = 0, first = 0, last = 0;
  T start = 0, step = 0;
};

/// A result is finish() of all that for_each_term() gives, folded by combine() from initial().
template <class T>
class Bin {
 public:
  HOTGRAPH_ANY_DEVICE Bin(const op::RegionPool& pool, const T* box, int64_t row, int64_t column, int64_t height,
                          int64_t width)
      : kind_(pool.kind),
        rows_(pool, box[1], box[3], row, pool.height, height),
        columns_(pool, box[0], box[2], column, pool.width, width) {}

  /// Calls `visit(pixel, weight)`, and gives the number of samples that hit the image.
  template <class Visit>
  HOTGRAPH_ANY_DEVICE int64_t for_each_term(Visit visit) const {
    int64_t hits = 0;
    for (int64_t i = rows_.first; i < rows_.last; ++i) {
      for (int64_t j = columns_.first; j < columns_.last; ++j) {
        if (kind_ == Kind::Max) {
          visit(i * columns_.extent + j, T{1});
        } else {
          const auto y = rows_.sample(i), x = columns_.sample(j);
          if (!y.inside || !x.inside) continue;
          visit(y.low * columns_.extent + x.low, (1 - y.fraction) * (1 - x.fraction));
          visit(y.low * columns_.extent + x.high, (1 - y.fraction) * x.fraction);
          visit(y.high * columns_.extent + x.low, y.fraction * (1 - x.fraction));
          visit(y.high * columns_.extent + x.high, y.fraction * x.fraction);
        }
        ++hits;
      }
    }
    return hits;
  }

  HOTGRAPH_ANY_DEVICE bool averages() const { return kind_ == Kind::Average; }
  HOTGRAPH_ANY_DEVICE T initial() const { return averages() ? T{0} : static_cast<T>(-INFINITY); }
  HOTGRAPH_ANY_DEVICE T combine(T so_far, T term) const {
    return averages() ? so_far + term : term > so_far || std::isnan(term) ? term : so_far;
  }

  /// A sample that misses the image counts as 0, and so does a bin with none.
  HOTGRAPH_ANY_DEVICE T finish(T folded, int64_t hits) const {
    const int64_t samples = rows_.count * columns_.count;
    if (hits == 0) return 0;
    if (averages()) return folded / static_cast<T>(samples);
    return hits < samples ? combine(folded, 0) : folded;
  }

 private:
  using Kind = op::RegionPool::Kind;
  Kind kind_;
  BinAxis<T> rows_, columns_;
};

}  // namespace hotgraph
