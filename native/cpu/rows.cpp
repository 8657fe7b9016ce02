// Norm and Softmax: one row at a time, which stays in the cache between its passes. A row of 16-bit floats is widened
// into scratch memory first.

#include "cpu/kernels.h"
#include "cpu/loops.h"

namespace hotgraph::cpu {
namespace {

/// Calls compute(arguments, x, y, length) on each row in float32.
template <class Compute>
Selection row_kernel(const char* name, Context context, const Problem& problem, Compute compute) {
  const DType from = problem.inputs[0].dtype;
  const DType to = problem.result.dtype;
  if (computed_type(from) != DType::F32 || computed_type(to) != DType::F32) {
    return {nullptr, "the fused kernel takes floats of up to 32 bits"};
  }
  const int64_t count = problem.result.count();
  const int64_t length = problem.result.shape.empty() ? 1 : problem.result.shape[-1];
  const int workers = context.pool.workers_for(2 * count);
  const int64_t room = is_half(to) ? round_up(length, ScratchLayout::kLine) : 0;
  const auto body = [=](Stream&, const Arguments& arguments) {
    context.pool.run_ranges(count / length, workers, [&](int64_t first, int64_t last, int worker) {
      for (int64_t start = first * length; start < last * length; start += length) {
        float* y = is_half(to) ? arguments.scratch.as<float>() + worker * room : arguments.result.as<float>() + start;
        if (is_half(from)) convert(context.simd, y, DType::F32, input<uint16_t>(arguments, 0) + start, from, length);
        compute(arguments, is_half(from) ? y : input<float>(arguments, 0) + start, y, length);
        if (is_half(to)) convert(context.simd, arguments.result.as<uint16_t>() + start, to, y, DType::F32, length);
      }
    });
  };
  return kernel_of(name, body, static_cast<size_t>(workers * room) * sizeof(float));
}

}  // namespace

Selection select(Context context, const Problem& problem, const op::Norm& norm) {
  return row_kernel("norm", context, problem,
                    [=](const Arguments& arguments, const float* x, float* y, int64_t length) {
                      context.simd.norm(norm, x, input<float>(arguments, 1), input<float>(arguments, 2), y, length);
                    });
}

Selection select(Context context, const Problem& problem, const op::Softmax&) {
  return row_kernel("softmax", context, problem, [=](const Arguments&, const float* x, float* y, int64_t length) {
    context.simd.softmax(x, y, length);
  });
}

}  // namespace hotgraph::cpu
