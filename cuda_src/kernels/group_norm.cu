// GroupNorm of channels-last data in three launches: the moments of each channel in parts, their merge for each group,
// and a second read that applies them. A block is [pixels][vectors of channels], and a thread keeps its channels while
// it strides over the pixels with several loads in flight. Bound by memory.

#include "kernels/group_norm.h"

#include <algorithm>

#include "base/text.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/epilogue.cuh"
#include "kernels/numbers.cuh"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 3;
constexpr int kBatch = 4;  ///< Pixels that a thread loads at once.

/// Of some numbers. `squares` is their sum of squares about their mean.
struct Moments {
  float count, mean, squares;

  __device__ void merge(const Moments& other) {
    if (other.count == 0) return;
    const float share = __fdividef(other.count, count + other.count);
    const float gap = other.mean - mean;
    squares += other.squares + count * share * gap * gap;
    mean = fmaf(share, gap, mean);
    count += other.count;
  }
};

struct GroupNormTask {
  const void* x;
  void* result;
  const float* gain;
  const float* bias;
  Moments* parts;      ///< [samples][channels][parts]
  float2* statistics;  ///< [samples][groups]: the mean, and the reciprocal of the deviation.
  DType x_type, result_type;
  op::Norm norm;
  int64_t pixels;
  int channels, group_size, part_count;
};

/// The elements of one thread. The grid is [tiles of channels][samples * parts].
template <int kVector>
struct Strand {
  __device__ explicit Strand(const GroupNormTask& task)
      : sample(blockIdx.x / task.part_count),
        part(blockIdx.x % task.part_count),
        channel((blockIdx.y * blockDim.x + threadIdx.x) * kVector),
        first(int64_t{part} * kBatch * blockDim.y + threadIdx.y),
        active(channel < task.channels) {}

  __device__ int64_t index_of(const GroupNormTask& task, int64_t pixel) const {
    return (sample * task.pixels + pixel) * task.channels + channel;
  }

  /// visit(index, vector) for each of its pixels.
  template <class Visit>
  __device__ __forceinline__ void for_each(const GroupNormTask& task, Visit visit) const {
    for (int64_t start = first; active && start < task.pixels; start += task.part_count * kBatch * blockDim.y) {
      float values[kBatch][kVector] = {};
      with_stored_type<float>(task.x_type, [&](auto dtype) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int64_t pixel = start + i * blockDim.y;
          load_floats(task.x, dtype, index_of(task, pixel < task.pixels ? pixel : start), values[i]);
        }
      });
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (const int64_t pixel = start + i * blockDim.y; pixel < task.pixels) visit(index_of(task, pixel), values[i]);
      }
    }
  }

  int sample, part, channel;
  int64_t first;
  bool active;
};

template <int kVector>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor) measure(const GroupNormTask task) {
  __shared__ Moments shared[kThreads * kVector];
  launch_dependents();
  const Strand<kVector> strand(task);
  wait_for_inputs();

  // Welford's update, whose one division serves all of the vector.
  float count = 0, mean[kVector] = {}, squares[kVector] = {};
  strand.for_each(task, [&](int64_t, const float (&values)[kVector]) {
    const float share = __fdividef(1.0F, ++count);
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      const float gap = values[j] - mean[j];
      mean[j] = fmaf(share, gap, mean[j]);
      squares[j] = fmaf(gap, values[j] - mean[j], squares[j]);
    }
  });

  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int j = 0; j < kVector; ++j) shared[thread * kVector + j] = {count, mean[j], squares[j]};
  __syncthreads();
  const int tile = blockDim.x * kVector;
  for (int column = thread; column < tile; column += blockDim.x * blockDim.y) {
    const int channel = blockIdx.y * tile + column;
    if (channel >= task.channels) break;
    Moments total{};
    for (int row = 0; row < blockDim.y; ++row) total.merge(shared[row * tile + column]);
    task.parts[(int64_t{strand.sample} * task.channels + channel) * task.part_count + strand.part] = total;
  }
}

/// One block for each group of each sample.
__global__ void __launch_bounds__(kThreads) merge_parts(const GroupNormTask task) {
  __shared__ Moments shared[kThreads];
  begin_kernel();
  const int64_t count = int64_t{task.group_size} * task.part_count;
  Moments total{};
  for (int64_t i = threadIdx.x; i < count; i += kThreads) total.merge(task.parts[blockIdx.x * count + i]);
  // Each thread writes once, in the round in which it drops out.
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) shared[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x < half) total.merge(shared[threadIdx.x + half]);
  }
  if (threadIdx.x != 0) return;
  const float variance = total.squares / total.count + (task.norm.centre ? 0 : total.mean * total.mean);
  task.statistics[blockIdx.x] = {task.norm.centre ? total.mean : 0, rsqrtf(variance + task.norm.epsilon)};
}

template <int kVector>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor) apply(const GroupNormTask task) {
  launch_dependents();
  const Strand<kVector> strand(task);
  wait_for_inputs();
  if (!strand.active) return;

  float mean[kVector], factor[kVector], bias[kVector];
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
    const int channel = strand.channel + j;
    const float2 statistics = task.statistics[strand.sample * task.norm.groups + channel / task.group_size];
    mean[j] = statistics.x;
    factor[j] = task.gain ? statistics.y * task.gain[channel] : statistics.y;
    bias[j] = task.bias ? task.bias[channel] : 0;
  }
  strand.for_each(task, [&](int64_t index, float (&values)[kVector]) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] = fmaf(values[j] - mean[j], factor[j], bias[j]);
    activate(values, op::Epilogue{.activation = task.norm.activation});
    store_floats(task.result, task.result_type, index, values);
  });
}

}  // namespace

Selection select_group_norm(const Context& context, const Problem& problem) {
  constexpr int kWide = 8;
  constexpr int64_t kMaxTiles = 65535;
  const Operand& x = problem.inputs[0];
  const op::Norm& norm = std::get<op::Norm>(problem.op);
  const int64_t samples = x.shape[0];
  const int64_t channels = x.shape[-1];
  const int64_t pixels = x.count() / (samples * channels);
  if (channels > kMaxTiles * kWarpSize || samples * channels > INT32_MAX) return refuse("too many channels");

  const bool wide = channels % kWide == 0 && aligned_for(x, kWide) && aligned_for(problem.result, kWide);
  const int64_t vectors = wide ? channels / kWide : channels;
  const int64_t tiles = ceil_div(vectors, kWarpSize);
  const int64_t lanes = ceil_div(vectors, tiles);
  const int64_t rows = kThreads / lanes;
  const int64_t full_gpu = int64_t{kBlocksPerMultiprocessor} * context.multiprocessors;
  const int64_t parts = std::clamp<int64_t>(full_gpu / (samples * tiles), 1, ceil_div(pixels, kBatch * rows));
  const LaunchShape strands{dim3(samples * parts, tiles), dim3(lanes, rows)};
  const LaunchShape groups{dim3(samples * norm.groups), kThreads};

  const GroupNormTask prepared{.x_type = x.dtype,
                               .result_type = problem.result.dtype,
                               .norm = norm,
                               .pixels = pixels,
                               .channels = static_cast<int>(channels),
                               .group_size = static_cast<int>(channels / norm.groups),
                               .part_count = static_cast<int>(parts)};
  Selection selection =
      accept(cat("group norm x", wide ? kWide : 1), [=](CudaStream& stream, const Arguments& arguments) {
        GroupNormTask task = prepared;
        task.x = arguments.inputs[0].as();
        task.result = arguments.result.as();
        task.gain = optional_input<float>(arguments, 1);
        task.bias = optional_input<float>(arguments, 2);
        task.statistics = arguments.scratch.as<float2>();
        task.parts = reinterpret_cast<Moments*>(task.statistics + groups.blocks.x);
        launch(stream, wide ? measure<kWide> : measure<1>, strands, task);
        launch(stream, merge_parts, groups, task);
        launch(stream, wide ? apply<kWide> : apply<1>, strands, task);
      });
  selection.kernel->scratch_bytes =
      groups.blocks.x * sizeof(float2) + static_cast<size_t>(samples * channels * parts) * sizeof(Moments);
  return selection;
}

}  // namespace hotgraph::cuda
