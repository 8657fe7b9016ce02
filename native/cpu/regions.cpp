// RegionPool, one bin at a time, with its channels innermost. The cache bounds it.

#include "device/regions.h"

#include "cpu/indices.h"
#include "cpu/kernels.h"

namespace hotgraph::cpu {
namespace {

/// Calls `update` for each channel, in whole vectors first because the compiler vectorizes only those.
template <class T, class Update>
void update_channels(T* __restrict y, const T* __restrict x, int64_t channels, Update update) {
  constexpr int64_t kLanes = 8;
  int64_t done = 0;
  for (; done + kLanes <= channels; done += kLanes) {
    for (int64_t i = 0; i < kLanes; ++i) y[done + i] = update(y[done + i], x[done + i]);
  }
  for (; done < channels; ++done) y[done] = update(y[done], x[done]);
}

template <class T>
void pool_bins(const op::RegionPool& pool, const Shape& in, const Arguments& arguments, int64_t first, int64_t last) {
  const int64_t channels = in[1];
  for (int64_t number = first; number < last; ++number) {
    const int64_t box = number / (pool.height * pool.width);
    const int64_t image = clamped_index(input<int64_t>(arguments, 2)[box], in[0]);
    const Bin<T> bin(pool, input<T>(arguments, 1) + 4 * box, number / pool.width % pool.height, number % pool.width,
                     in[2], in[3]);
    const T* x = input<T>(arguments, 0) + image * in[2] * in[3] * channels;
    T* y = arguments.result.as<T>() + number * channels;
    std::fill_n(y, channels, bin.initial());
    const int64_t hits = bin.for_each_term([&](int64_t pixel, T weight) {
      const T* values = x + pixel * channels;
      if (bin.averages()) {
        update_channels(y, values, channels, [weight](T sum, T value) { return sum + weight * value; });
      } else {
        update_channels(y, values, channels, [&](T peak, T value) { return bin.combine(peak, weight * value); });
      }
    });
    for (int64_t channel = 0; channel < channels; ++channel) y[channel] = bin.finish(y[channel], hits);
  }
}

}  // namespace

Selection select(Context context, const Problem& problem, const op::RegionPool& pool) {
  const Shape in = problem.inputs[0].shape;
  const int64_t boxes = problem.result.shape[0];
  const auto work = problem.result.dtype == DType::F64 ? pool_bins<double> : pool_bins<float>;
  const int workers = context.pool.workers_for(4 * problem.result.count());
  return kernel_of("region pool", [=](Stream& stream, const Arguments& arguments) {
    check_indices(stream, arguments, {input<int64_t>(arguments, 2), static_cast<size_t>(boxes)}, in[0]);
    context.pool.run_ranges(boxes * pool.height * pool.width, workers,
                            [&](int64_t first, int64_t last, int) { work(pool, in, arguments, first, last); });
  });
}

}  // namespace hotgraph::cpu
