// MatMul. In float32 it is a BlockedProduct, after a copy of A if the values of its rows are not adjacent. Very few
// rows take a B that is not constant where it lies. Other types take plain loops.

#include "base/text.h"
#include "cpu/elements.h"
#include "cpu/product.h"

namespace hotgraph::cpu {
namespace {

Packing panel_packing(Context context, int64_t depth, int64_t columns) {
  const auto write = [=](const HostTensor& b, std::byte* destination) {
    const int64_t width = context.simd.panel_width;
    const Block<const void> source{b.data, b.strides[0], b.strides[1]};
    const int workers = context.pool.workers_for(depth * columns);
    context.pool.run_ranges(ceil_div(columns, width), workers, [&](int64_t first, int64_t last, int) {
      pack_panels(context.simd, reinterpret_cast<float*>(destination) + first * width * depth, width * depth,
                  corner_of(source, b.dtype, 0, first * width), b.dtype, depth,
                  std::min(columns, last * width) - first * width);
    });
  };
  const auto count = static_cast<size_t>(packed_count(context.simd, depth, columns));
  return {op::kWeight, cat("panels", context.simd.panel_width), count * sizeof(float), write};
}

class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(Context context, const GemmGeometry& geometry, const op::Epilogue& epilogue, bool packs)
      : context_(context),
        shape_(geometry),
        epilogue_(epilogue),
        batch_(element_count(shape_.batch)),
        copies_a_(shape_.a_inner != 1 && shape_.k > 1),
        product_(context, {.batch = batch_,
                           .rows = {{1, 1, 1, shape_.m}, {0, 0, 0, copies_a_ ? shape_.k : shape_.a_row}},
                           .runs = {{0, shape_.k}},
                           .columns = shape_.n,
                           .packed = packs}) {
    name = packs ? "gemm_packed" : "gemm";
    if (packs) packings.push_back(panel_packing(context, shape_.k, shape_.n));
    ScratchLayout scratch;
    scratch.add(product_.scratch_count());
    copy_offset_ = scratch.add(copies_a_ ? batch_ * shape_.m * shape_.k : 0);
    scratch_bytes = scratch.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const auto* a = input<float>(arguments, op::kData);
    const auto* b = input<float>(arguments, op::kWeight);
    auto* scratch = arguments.scratch.as<float>();
    if (copies_a_) copy_rows(a, scratch + copy_offset_);
    const Output output = output_of(arguments, shape_.n, epilogue_);
    product_.run(scratch, [&](int64_t i) {
      return BlockedProduct::Operands{
          copies_a_ ? scratch + copy_offset_ + i * shape_.m * shape_.k : a + offset_of(i, shape_.batch, shape_.a_batch),
          {b + offset_of(i, shape_.batch, shape_.b_batch), shape_.b_inner, shape_.b_column},
          corner_of(output, i * shape_.m, 0)};
    });
  }

 private:
  void copy_rows(const float* a, float* copy) const {
    constexpr int64_t kBand = 16;
    const int64_t bands = ceil_div(shape_.m, kBand);
    const int workers = context_.pool.workers_for(batch_ * shape_.m * shape_.k);
    context_.pool.run(batch_ * bands, workers, [&](int64_t task, int) {
      const int64_t matrix = task / bands;
      const int64_t row = task % bands * kBand;
      const float* source = a + offset_of(matrix, shape_.batch, shape_.a_batch) + row * shape_.a_row;
      copy_block({copy + (matrix * shape_.m + row) * shape_.k, shape_.k, 1}, {source, shape_.a_row, shape_.a_inner},
                 std::min(kBand, shape_.m - row), shape_.k, sizeof(float));
    });
  }

  Context context_;
  GemmGeometry shape_;
  op::Epilogue epilogue_;
  int64_t batch_;
  bool copies_a_;
  BlockedProduct product_;
  int64_t copy_offset_ = 0;
};

/// A task is a stretch of the columns of one product.
Selection matvec_kernel(Context context, const GemmGeometry& shape, const op::Epilogue& epilogue) {
  constexpr int64_t kStretch = 256;
  const bool dots = shape.b_inner == 1;
  // Each pass over the columns reads a few rows of B from end to end.
  const int64_t slab = dots ? 4096 : 64;
  const int64_t batch = element_count(shape.batch);
  const int64_t stretches = ceil_div(shape.n, kStretch);
  const int workers = context.pool.workers_for(batch * shape.m * shape.k * shape.n / 4);
  return kernel_of("gemv", [=](Stream&, const Arguments& arguments) {
    const auto multiply = dots ? context.simd.dot_rows : context.simd.blend_rows;
    context.pool.run(batch * stretches, workers, [&](int64_t task, int) {
      const int64_t matrix = task / stretches;
      const int64_t column = task % stretches * kStretch;
      const int64_t columns = std::min(kStretch, shape.n - column);
      const float* a = input<float>(arguments, op::kData) + offset_of(matrix, shape.batch, shape.a_batch);
      const float* b = input<float>(arguments, op::kWeight) + offset_of(matrix, shape.batch, shape.b_batch);
      const Output y = corner_of(output_of(arguments, shape.n, epilogue), matrix * shape.m, column);
      for (int64_t k = 0; k < shape.k; k += slab) {
        for (int64_t row = 0; row < shape.m; ++row) {
          multiply({a + row * shape.a_row + k, b + k * shape.b_inner + column * shape.b_column,
                    dots ? shape.b_column : shape.b_inner, std::min(slab, shape.k - k), columns, k != 0,
                    y.data + row * y.stride});
        }
      }
      context.simd.finish(y, y.data, y.stride, shape.m, columns);
    });
  });
}

template <class T>
void multiply_plainly(const GemmGeometry& shape, const Arguments& arguments, int64_t first, int64_t last) {
  for (int64_t row = first; row < last; ++row) {
    const int64_t matrix = row / shape.m;
    const T* a = input<T>(arguments, op::kData) + offset_of(matrix, shape.batch, shape.a_batch);
    const T* b = input<T>(arguments, op::kWeight) + offset_of(matrix, shape.batch, shape.b_batch);
    T* y = arguments.result.as<T>() + row * shape.n;
    std::fill_n(y, shape.n, T{});
    for (int64_t k = 0; k < shape.k; ++k, b += shape.b_inner) {
      const T factor = a[row % shape.m * shape.a_row + k * shape.a_inner];
      for (int64_t n = 0; n < shape.n; ++n) y[n] = plus(y[n], times(factor, b[n * shape.b_column]));
    }
  }
}

}  // namespace

Selection select(Context context, const Problem& problem, const op::MatMul& matmul) {
  const GemmGeometry shape = gemm_geometry(problem);
  const Operand& b = problem.inputs[op::kWeight];
  if (is_half(b.dtype)) return {nullptr, "16-bit floats must be widened first"};
  if (b.dtype == DType::F32) {
    const bool packs = b.constant && b.rank() == 2;
    const bool adjacent = shape.a_inner == 1 && (shape.b_inner == 1 || shape.b_column == 1);
    if (!packs && adjacent && shape.m < kFewestRowsToPack) return matvec_kernel(context, shape, matmul.epilogue);
    return {std::make_unique<MatMulKernel>(context, shape, matmul.epilogue, packs)};
  }
  const auto work = with_computed_type(b.dtype, []<class T>() { return &multiply_plainly<T>; });
  const int64_t count = problem.result.count();
  return kernel_of("gemm_plain", [=](Stream&, const Arguments& arguments) {
    context.pool.run_ranges(count / shape.n, context.pool.workers_for(count * shape.k),
                            [&](int64_t first, int64_t last, int) { work(shape, arguments, first, last); });
  });
}

}  // namespace hotgraph::cpu
