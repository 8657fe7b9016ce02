// Pool, one line of output pixels at a time, with vectors along the channels in float32. Memory bounds it.

#include "cpu/elements.h"
#include "cpu/window.h"

namespace hotgraph::cpu {
namespace {

struct Pooling {
  const Routines& simd;
  WindowGeometry window;
  bool averages;
  bool counts_padding;

  int64_t divisor(const WindowGeometry::Axes& out) const {
    int64_t count = 1;
    for (size_t axis = 0; axis < out.size(); ++axis) {
      const int64_t low = counts_padding ? -window.pad_before[axis] : 0;
      const int64_t high = window.in[axis] + (counts_padding ? window.pad_after[axis] : 0);
      count *= taps_within(window, axis, out[axis], low, high).count;
    }
    return count;
  }

  void fold(const Patch<float>& patch, int64_t count, float* y) const {
    (averages ? simd.patch_sum : simd.patch_max)(patch, y);
    if (averages) simd.scale(y, 1 / static_cast<float>(count), patch.pixels * patch.channels);
  }

  template <class T>
  void fold(const Patch<T>& patch, int64_t count, T* y) const {
    using Value = Computed<T>;
    for (int64_t pixel = 0; pixel < patch.pixels; ++pixel) {
      for (int64_t channel = 0; channel < patch.channels; ++channel) {
        const T* x = patch.x + pixel * patch.pixel_step + channel;
        Value peak = kBottom<Value>;
        double sum = 0;
        for_each_tap(patch, [&](int64_t tap, int64_t) {
          peak = maximum<Value>(peak, x[tap]);
          sum += static_cast<double>(x[tap]);
        });
        if (std::is_integral_v<T> && count == 0) count = 1;
        *y++ = T(averages ? static_cast<Value>(sum / static_cast<double>(count)) : peak);
      }
    }
  }

  template <class T>
  void run(const Arguments& arguments, int64_t first, int64_t last) const {
    for (int64_t line = first; line < last; ++line) {
      for_each_patch<T>(window, input<T>(arguments, 0), line, [&](const Patch<T>& patch, const auto& out) {
        T* y = arguments.result.as<T>() + (line * window.out[2] + out[2]) * patch.channels;
        fold(patch, averages ? divisor(out) : 1, y);
      });
    }
  }
};

}  // namespace

Selection select(Context context, const Problem& problem, const op::Pool& pool) {
  const Pooling pooling{context.simd, window_geometry(problem, pool.window), pool.kind == op::Pool::Kind::Average,
                        pool.count_padding};
  const auto run = with_stored_type(problem.result.dtype, []<class T>() { return &Pooling::run<T>; });
  const int workers = context.pool.workers_for(problem.result.count() * pooling.window.taps() / 4);
  return kernel_of("pool", [=](Stream&, const Arguments& arguments) {
    context.pool.run_ranges(line_count(pooling.window), workers,
                            [&](int64_t first, int64_t last, int) { (pooling.*run)(arguments, first, last); });
  });
}

}  // namespace hotgraph::cpu
