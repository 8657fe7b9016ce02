// Norm and Softmax: one row at a time, which stays in the cache between its passes. A row of 16-bit floats is widened
// into scratch memory first.

#include "cpu/loops.h"
#include "cpu/norms.h"
#include "device/row_geometry.h"

namespace hotgraph::cpu {
namespace {

using Starts = std::array<int64_t, RowGeometry::kInputs>;

/// Where a row starts in each input.
Starts starts_of(const RowGeometry& rows, int64_t row) {
  Starts starts{};
  for (int axis = rows.shape.size() - 1; axis >= 0; --axis) {
    const int64_t outer = axis > 0 ? row / rows.shape[axis] : 0;
    for (size_t i = 0; i < starts.size(); ++i) starts[i] += (row - outer * rows.shape[axis]) * rows.strides[i][axis];
    row = outer;
  }
  return starts;
}

bool computes_in_f32(const Problem& problem) {
  return computed_type(problem.inputs[0].dtype) == DType::F32 && computed_type(problem.result.dtype) == DType::F32;
}

/// Calls compute(arguments, starts, x, y, length) on each row in float32.
template <class Compute>
Selection row_kernel(const char* name, Context context, const Problem& problem, Compute compute) {
  if (!computes_in_f32(problem)) return {nullptr, "the fused kernel takes floats of up to 32 bits"};
  const DType from = problem.inputs[0].dtype;
  const DType to = problem.result.dtype;
  const int64_t count = problem.result.count();
  const int64_t length = problem.result.shape[-1];
  const int workers = context.pool.workers_for(2 * count);
  const int64_t room = is_half(to) ? round_up(length, ScratchLayout::kLine) : 0;
  const auto body = [=, rows = row_geometry(problem)](Stream&, const Arguments& arguments) {
    context.pool.run_ranges(count / length, workers, [&](int64_t first, int64_t last, int worker) {
      for (int64_t row = first; row < last; ++row) {
        const Starts starts = starts_of(rows, row);
        const int64_t source = starts[RowGeometry::kX];
        const int64_t target = row * length;
        float* y = is_half(to) ? arguments.scratch.as<float>() + worker * room : arguments.result.as<float>() + target;
        if (is_half(from)) convert(context.simd, y, DType::F32, input<uint16_t>(arguments, 0) + source, from, length);
        compute(arguments, starts, is_half(from) ? y : input<float>(arguments, 0) + source, y, length);
        if (is_half(to)) convert(context.simd, arguments.result.as<uint16_t>() + target, to, y, DType::F32, length);
      }
    });
  };
  return kernel_of(name, body, static_cast<size_t>(workers * room) * sizeof(float));
}

}  // namespace

Selection select(Context context, const Problem& problem, const op::Norm& norm) {
  if (norm.groups > 0 && computes_in_f32(problem)) return {group_norm(context, problem, norm)};
  return row_kernel("norm", context, problem,
                    [=](const Arguments& arguments, const Starts& starts, const float* x, float* y, int64_t length) {
                      const auto row_of = [&](size_t i) { return input<float>(arguments, i) + starts[i]; };
                      context.simd.norm(norm, x, row_of(RowGeometry::kGain), row_of(RowGeometry::kBias), y, length);
                      activate(context.simd, norm.activation, y, length);
                    });
}

Selection select(Context context, const Problem& problem, const op::Softmax&) {
  return row_kernel("softmax", context, problem,
                    [=](const Arguments&, const Starts&, const float* x, float* y, int64_t length) {
                      context.simd.softmax(x, y, length);
                    });
}

}  // namespace hotgraph::cpu
