#pragma once

#include "cpu/simd/routines.h"
#include "cpu/thread_pool.h"
#include "device/backend.h"
#include "device/geometry.h"

namespace hotgraph::cpu {

/// What kernels run on. It belongs to the back end, which outlives them.
struct Context {
  const Routines& simd;
  ThreadPool& pool;
};

// One overload for each op that reaches a back end.
Selection select(Context context, const Problem& problem, const op::Map& map);
Selection select(Context context, const Problem& problem, const op::Iota& iota);
Selection select(Context context, const Problem& problem, const op::Reduce& reduce);
Selection select(Context context, const Problem& problem, const op::Scan& scan);
Selection select(Context context, const Problem& problem, const op::Sort& sort);
Selection select(Context context, const Problem& problem, const op::Suppress& suppress);
Selection select(Context context, const Problem& problem, const op::Gather& gather);
Selection select(Context context, const Problem& problem, const op::Scatter& scatter);
Selection select(Context context, const Problem& problem, const op::MatMul& matmul);
Selection select(Context context, const Problem& problem, const op::Conv& conv);
Selection select(Context context, const Problem& problem, const op::Pool& pool);
Selection select(Context context, const Problem& problem, const op::RegionPool& pool);
Selection select(Context context, const Problem& problem, const op::Reinterpret& reinterpret);
Selection select(Context context, const Problem& problem, const op::Norm& norm);
Selection select(Context context, const Problem& problem, const op::Softmax& softmax);
Selection select(Context context, const Problem& problem, const op::Attention& attention);
Selection select(Context context, const Problem& problem, const op::Lookup& lookup);
Selection select(Context context, const Problem& problem, const op::Linear& linear);
Selection select(Context context, const Problem& problem, const op::CachedAttention& attention);
Selection select(Context context, const Problem& problem, const op::Sample& sample);
Selection select(Context context, const Problem& problem, const op::Calibrate& calibrate);
Selection select(Context context, const Problem& problem, const op::IntegerProduct& product);
Selection select(Context context, const Problem& problem, const op::BlockProduct& product);
Selection select(Context context, const Problem& problem, const op::Recurrence& recurrence);
Selection select(Context context, const Problem& problem, const op::Tick& tick);

/// A kernel that is one function of (stream, arguments).
template <class Body>
Selection kernel_of(const char* name, Body body, size_t scratch_bytes = 0) {
  struct Closure final : Kernel {
    explicit Closure(Body work) : body(std::move(work)) {}
    void launch(Stream& stream, const Arguments& arguments) const override { body(stream, arguments); }
    Body body;
  };
  auto kernel = std::make_unique<Closure>(std::move(body));
  kernel->name = name;
  kernel->scratch_bytes = scratch_bytes;
  return {std::move(kernel)};
}

/// Null if the input is absent, or left off the end.
template <class T>
const T* input(const Arguments& arguments, size_t index) {
  return index < arguments.inputs.size() ? arguments.inputs[index].as<const T>() : nullptr;
}

/// Lays out a kernel's scratch memory as arrays of floats, each on its own cache lines.
class ScratchLayout {
 public:
  static constexpr int64_t kLine = 16;

  /// Gives the array's offset in floats.
  int64_t add(int64_t count) {
    const int64_t offset = count_;
    count_ += round_up(count, kLine);
    return offset;
  }
  int64_t count() const { return count_; }
  size_t bytes() const { return static_cast<size_t>(count_) * sizeof(float); }

 private:
  int64_t count_ = 0;
};

/// The offset of the element with this number in row-major order.
inline int64_t offset_of(int64_t index, const Shape& shape, const Strides& strides) {
  int64_t offset = 0;
  for (int axis = shape.size() - 1; index != 0; --axis) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

}  // namespace hotgraph::cpu
