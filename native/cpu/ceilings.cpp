#include "cpu/ceilings.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

#include "cpu/integer_product.h"
#include "cpu/memory.h"
#include "cpu/panels.h"

namespace hotgraph::cpu {
namespace {

template <class Work>
double least_seconds(int tries, const Work& work) {
  double least = std::numeric_limits<double>::infinity();
  for (int i = 0; i < tries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

/// Each worker multiplies one register tile again and again, from its own L1 cache.
double measure_flops(Context context, int workers) {
  constexpr int64_t kDepth = 96, kPanels = 4, kRounds = 500;
  const int64_t width = context.simd.panel_width;
  const int64_t floats = (kDepth + kTileRows * kPanels) * width + kTileRows * kDepth;
  const auto memory = allocate_buffer(workers * floats * sizeof(float));
  std::memset(memory->data(), 0, memory->bytes());
  const auto multiply = [&](int64_t task, int) {
    float* const panel = reinterpret_cast<float*>(memory->data()) + task * floats;
    float* const sums = panel + kDepth * width;
    const Output output{sums, kPanels * width, nullptr, nullptr, {}};
    const SmallProduct product{
        sums + kTileRows * kPanels * width, kDepth, panel, 0, kTileRows, kDepth, kPanels * width, false, output};
    for (int64_t round = 0; round < kRounds; ++round) cpu::multiply(context.simd, product);
  };
  const auto flops = static_cast<double>(2 * kDepth * kTileRows * kPanels * width * kRounds * workers);
  return flops / least_seconds(12, [&] { context.pool.run(workers, workers, multiply); });
}

double measure_integer_operations(Context context, int workers) {
  double each = 0;
  const auto multiply = [&](int64_t task, int) {
    const double operations = repeat_integer_block(context.simd);
    if (task == 0) each = operations;
  };
  const double seconds = least_seconds(8, [&] { context.pool.run(workers, workers, multiply); });
  return each * workers / seconds;
}

/// Counts the bytes that a copy larger than the caches reads, and those that it writes.
double measure_bytes(Context context, int workers) {
  const int64_t half = std::clamp(workers * 8, 48, 256) * (int64_t{1} << 20);
  const auto memory = allocate_buffer(2 * half);
  std::byte* const data = memory->data();
  context.pool.run_ranges(2 * half, workers,
                          [&](int64_t first, int64_t last, int) { std::memset(data + first, 1, last - first); });
  const auto copy = [&](int64_t first, int64_t last, int) {
    std::memcpy(data + half + first, data + first, last - first);
  };
  return static_cast<double>(2 * half) / least_seconds(4, [&] { context.pool.run_ranges(half, workers, copy); });
}

}  // namespace

Ceilings measure_ceilings(Context context) {
  const int workers = context.pool.workers_for(std::numeric_limits<int64_t>::max());
  const double flops = measure_flops(context, workers);
  // Narrower floats are computed as float32, and a vector holds half as many doubles.
  return {measure_bytes(context, workers),
          flops / 2,
          flops,
          flops,
          flops,
          flops,
          measure_integer_operations(context, workers)};
}

}  // namespace hotgraph::cpu
