// The usual max pool: of a plane of 16-bit floats, without dilation. A thread makes eight channels of one result pixel,
// and compares them in pairs as they are stored. A tap in the padding reads the nearest pixel instead, which the window
// holds anyway, so no load waits for a test. Bound by memory.

#include "device/geometry.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/indexing.cuh"
#include "kernels/select.h"

namespace hotgraph::cuda {
namespace {

constexpr int kVector = 8;
/// The taps of a row, and the rows, whose loads are in flight together.
constexpr int kSide = 3;

struct PoolAxis {
  FastDivisor out;
  int in, size, stride, pad;
};

struct MaxPoolTask {
  uint32_t items;
  FastDivisor vectors;  ///< Of a pixel.
  PoolAxis down, across;
};

/// The pixels that a window holds along one axis.
struct Span {
  __device__ __forceinline__ Span(const PoolAxis& axis, uint32_t& rest) {
    const int origin = static_cast<int>(peel(rest, axis.out)) * axis.stride - axis.pad;
    first = max(origin, 0);
    last = min(origin + axis.size, axis.in) - 1;
  }
  int first, last;
};

template <class Pair>
__global__ void max_pool(const void* x, void* result, const __grid_constant__ MaxPoolTask task) {
  using Pairs = Vector<Pair, kVector / 2>;
  launch_dependents();
  // The last pixels are those that the kernel before has most likely left in L2.
  const uint32_t item = (gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x;
  uint32_t image = item;
  const uint32_t vector = peel(image, task.vectors);
  const Span across(task.across, image), down(task.down, image);
  const auto at = [&](int row, int column) {
    const uint32_t pixel = (image * task.down.in + min(row, down.last)) * task.across.in + min(column, across.last);
    return static_cast<const Pairs*>(x)[pixel * task.vectors.value + vector];
  };
  wait_for_inputs();
  if (item >= task.items) return;

  Pairs largest = at(down.first, across.first);
  for (int row = down.first; row <= down.last; row += kSide) {
    for (int column = across.first; column <= across.last; column += kSide) {
#pragma unroll
      for (int tap = 0; tap < kSide * kSide; ++tap) {
        const Pairs pairs = at(row + tap / kSide, column + tap % kSide);
#pragma unroll
        for (int i = 0; i < kVector / 2; ++i) largest.values[i] = __hmax2_nan(largest.values[i], pairs.values[i]);
      }
    }
  }
  static_cast<Pairs*>(result)[item] = largest;
}

/// Whether every window holds a pixel.
bool stays_on_image(const WindowGeometry& g, size_t axis) {
  const int64_t last_origin = (g.out.at(axis) - 1) * g.strides.at(axis) - g.pad_before.at(axis);
  return g.dilations.at(axis) == 1 && g.pad_before.at(axis) < g.size.at(axis) && last_origin < g.in.at(axis) &&
         std::max(g.size.at(axis), g.strides.at(axis)) < FastDivisor::kLimit / 4;
}

}  // namespace

Selection select_half_max_pool(const Context&, const Problem& problem) {
  const auto& attributes = std::get<op::Pool>(problem.op);
  const WindowGeometry g = window_geometry(problem, attributes.window);
  const Operand& x = problem.inputs[0];
  if (attributes.kind != op::Pool::Kind::Max || !is_half(x.dtype) || x.rank() > 4 || g.in_channels % kVector != 0 ||
      !aligned_for(x, kVector) || !aligned_for(problem.result, kVector) || !stays_on_image(g, 1) ||
      !stays_on_image(g, 2) || std::max(x.count(), problem.result.count()) >= FastDivisor::kLimit) {
    return refuse("not a plain max pool of 16-bit floats");
  }
  const auto axis = [&](size_t i) {
    return PoolAxis{FastDivisor(g.out.at(i)), static_cast<int>(g.in.at(i)), static_cast<int>(g.size.at(i)),
                    static_cast<int>(g.strides.at(i)), static_cast<int>(g.pad_before.at(i))};
  };
  const MaxPoolTask task{static_cast<uint32_t>(problem.result.count() / kVector), FastDivisor(g.in_channels / kVector),
                         axis(1), axis(2)};
  const auto kernel = x.dtype == DType::F16 ? max_pool<__half2> : max_pool<__nv_bfloat162>;
  constexpr unsigned kThreads = 256;
  return accept("max pool of pairs", [=](CudaStream& stream, const Arguments& arguments) {
    launch(stream, kernel, {ceil_div(task.items, kThreads), kThreads}, arguments.inputs[0].as(), arguments.result.as(),
           task);
  });
}

}  // namespace hotgraph::cuda
