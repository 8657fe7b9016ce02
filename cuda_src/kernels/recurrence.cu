// Recurrence: one team of threads takes a sequence through all its steps. A team is a block, or on sm_90 a cluster.
// In each step a warp multiplies four rows of the weights at a time by the state, and then a thread takes one element
// through its gates. Bound by the latency of the steps, and for wide layers by the team's reads of the weights from L2.

#include "device/squash.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/select.h"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {
namespace {

using op::Recurrence;

constexpr int kThreads = 512;
constexpr int kRowsAtOnce = 4;
constexpr int64_t kMostBlocksInTeam = 8;

template <class T>
struct Layer {
  Recurrence op;
  int64_t steps, batch, size;
  int team_blocks;
  const T *x, *weights, *hidden, *cell, *bias, *peepholes;
  const int64_t* lengths;
  T* y;
  T* scratch;  ///< For each sequence, the sums of its gates and one more row.
};

/// Waits for the team, and sees what it wrote to global memory.
__device__ void meet() {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
  asm volatile("barrier.cluster.arrive.release.aligned;\n\tbarrier.cluster.wait.acquire.aligned;" ::: "memory");
#else
  __syncthreads();
#endif
}

template <class T>
class Sequence {
 public:
  __device__ explicit Sequence(const Layer<T>& layer)
      : layer_(layer),
        size_(layer.size),
        number_(blockIdx.x / layer.team_blocks),
        member_(blockIdx.x % layer.team_blocks * kThreads + threadIdx.x),
        members_(layer.team_blocks * kThreads),
        sums_(layer.scratch + number_ * (layer.op.gates() + 1) * size_),
        hidden_(row_of_result(layer.steps)),
        cell_(layer.op.kind == Recurrence::Kind::Lstm ? row_of_result(layer.steps + 1)
                                                      : sums_ + layer.op.gates() * size_) {}

  __device__ void run() {
    const int64_t length = layer_.lengths != nullptr ? min(layer_.lengths[number_], layer_.steps) : layer_.steps;
    for (int64_t i = member_; i < size_; i += members_) {
      hidden_[i] = layer_.hidden != nullptr && length > 0 ? layer_.hidden[number_ * size_ + i] : 0;
      cell_[i] = layer_.cell != nullptr && length > 0 ? layer_.cell[number_ * size_ + i] : 0;
      for (int64_t t = max(length, int64_t{0}); t < layer_.steps; ++t) row_of_result(t)[i] = 0;
    }
    const int64_t width = layer_.op.gates() * size_;
    const int64_t early = early_gates(layer_.op) * size_;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t t = layer_.op.reverse ? length - 1 - step : step;
      x_ = layer_.x + (t * layer_.batch + number_) * width;
      multiply(hidden_, 0, early);
      if (early < width) {
        for (int64_t i = member_; i < size_; i += members_) cell_[i] = gate(1, i, 0) * hidden_[i];
        multiply(cell_, early, width);
      }
      for (int64_t i = member_; i < size_; i += members_) row_of_result(t)[i] = hidden_[i] = next_hidden(i);
    }
  }

 private:
  __device__ T* row_of_result(int64_t t) const { return layer_.y + (t * layer_.batch + number_) * size_; }

  __device__ void multiply(const T* state, int64_t first, int64_t last) {
    meet();
    const int lane = member_ % kWarpSize;
    const int stride = members_ / kWarpSize * kRowsAtOnce;
    for (int64_t row = first + member_ / kWarpSize * kRowsAtOnce; row < last; row += stride) {
      T sums[kRowsAtOnce] = {};
#pragma unroll 4
      for (int64_t k = lane; k < size_; k += kWarpSize) {
#pragma unroll
        for (int i = 0; i < kRowsAtOnce; ++i) sums[i] += layer_.weights[min(row + i, last - 1) * size_ + k] * state[k];
      }
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const T sum = warp_reduce(sums[i], Plus{});
        if (lane == 0 && row + i < last) sums_[row + i] = sum;
      }
    }
    meet();
  }

  __device__ T finish(int index, int64_t i, int function, T sum) const {
    return squash(layer_.op.functions[function], clipped<T>(sum + x_[index * size_ + i], layer_.op.clip));
  }

  __device__ T gate(int index, int64_t i, int function) const {
    const bool peeps = layer_.peepholes != nullptr && index < 3;
    const T seen = peeps ? layer_.peepholes[index * size_ + i] * cell_[i] : 0;
    return finish(index, i, function, sums_[index * size_ + i] + seen);
  }

  __device__ T next_hidden(int64_t i) {
    const T first = gate(0, i, 0);
    if (layer_.op.kind == Recurrence::Kind::Plain) return first;
    if (layer_.op.kind == Recurrence::Kind::Gru) {
      T sum = sums_[2 * size_ + i] + (layer_.bias != nullptr ? layer_.bias[i] : 0);
      if (layer_.op.linear_before_reset) sum *= gate(1, i, 0);
      return (1 - first) * finish(2, i, 1, sum) + first * hidden_[i];
    }
    const T keep = layer_.op.input_forget ? 1 - first : gate(2, i, 0);
    cell_[i] = keep * cell_[i] + first * gate(3, i, 1);
    return gate(1, i, 0) * squash(layer_.op.functions[2], cell_[i]);
  }

  const Layer<T>& layer_;
  int64_t size_, number_;
  int member_, members_;
  T *sums_, *hidden_, *cell_;
  const T* x_ = nullptr;
};

template <class T>
__global__ void __launch_bounds__(kThreads) recur(const Layer<T> layer) {
  begin_kernel();
  Sequence<T>(layer).run();
}

template <class T>
Selection select_typed(const Context& context, const Problem& problem) {
  const Shape& x = problem.inputs[Recurrence::kProjected].shape;
  Layer<T> fixed{};
  fixed.op = std::get<Recurrence>(problem.op);
  fixed.steps = x[0];
  fixed.batch = x[1];
  fixed.size = problem.result.shape[2];
  const bool is_wide = x[2] > 2 * kThreads / kWarpSize * kRowsAtOnce;
  fixed.team_blocks = is_wide && context.code_capability >= 90 ? kMostBlocksInTeam : 1;
  const auto team = static_cast<unsigned>(fixed.team_blocks);
  const LaunchShape shape{static_cast<unsigned>(x[1]) * team, kThreads, 0, team};

  Selection selection = accept("recurrence", [=](CudaStream& stream, const Arguments& arguments) {
    Layer<T> layer = fixed;
    layer.x = optional_input<T>(arguments, Recurrence::kProjected);
    layer.weights = optional_input<T>(arguments, Recurrence::kWeights);
    layer.hidden = optional_input<T>(arguments, Recurrence::kHidden);
    layer.cell = optional_input<T>(arguments, Recurrence::kCell);
    layer.bias = optional_input<T>(arguments, Recurrence::kBias);
    layer.peepholes = optional_input<T>(arguments, Recurrence::kPeepholes);
    layer.lengths = optional_input<int64_t>(arguments, Recurrence::kLengths);
    layer.y = arguments.result.as<T>();
    layer.scratch = arguments.scratch.as<T>();
    launch(stream, recur<T>, shape, layer);
  });
  selection.kernel->scratch_bytes = static_cast<size_t>(x[1] * (x[2] + fixed.size)) * sizeof(T);
  return selection;
}

}  // namespace

Selection select_recurrence(const Context& context, const Problem& problem) {
  return problem.result.dtype == DType::F64 ? select_typed<double>(context, problem)
                                            : select_typed<float>(context, problem);
}

}  // namespace hotgraph::cuda
