// Each thread gathers one chunk, element by element, and stores it at once. The gathers bound it.

#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "tensor_core/staging.h"
#include "tensor_core/window_rows.cuh"

namespace hotgraph::cuda {
namespace {

struct StridedRows {
  StridedLoop rows, elements;

  __device__ int64_t row(int64_t index) const { return rows.offset(index); }
  /// Negative strides make any offset possible, so whether the element exists is told apart from it.
  __device__ bool locate(int64_t row, int k, int64_t& offset) const {
    offset = row + elements.offset(k);
    return true;
  }
};

struct ImageRows {
  WindowRows window;

  __device__ Pixel row(int64_t index) const { return window_corner(window, static_cast<uint32_t>(index)); }
  __device__ bool locate(const Pixel& corner, int k, int64_t& offset) const {
    const Pixel tap = window_tap(window, k);
    offset = corner.offset + tap.offset;
    return inside_image(window, corner, tap);
  }
};

template <class T, class Rows>
__global__ void stage(const T* source, T* destination, const __grid_constant__ Rows rows, int elements,
                      Extent chunks_per_row, int64_t chunks) {
  constexpr int kWidth = kChunkBytes / sizeof(T);
  begin_kernel();
  for (int64_t chunk = thread_in_grid(); chunk < chunks; chunk += threads_in_grid()) {
    int64_t index = chunk;
    const int first = static_cast<int>(peel(index, chunks_per_row)) * kWidth;
    const auto row = rows.row(index);
    Vector<T, kWidth> vector;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      int64_t offset = 0;
      vector.values[i] = rows.locate(row, first + i, offset) && first + i < elements ? source[offset] : T{0};
    }
    reinterpret_cast<Vector<T, kWidth>*>(destination)[chunk] = vector;
  }
}

template <class Rows>
Stager make_stager(const Rows& rows, int64_t row_count, int elements, size_t element_size, int row_bytes) {
  const Extent chunks_per_row(row_bytes / kChunkBytes);
  const int64_t chunks = row_count * chunks_per_row.size;
  const auto of = [&]<class T>(T) -> Stager {
    return [=](CudaStream& stream, const std::byte* source, std::byte* destination) {
      launch(stream, stage<T, Rows>, flat_launch(chunks), reinterpret_cast<const T*>(source),
             reinterpret_cast<T*>(destination), rows, elements, chunks_per_row, chunks);
    };
  };
  return element_size == 2 ? of(uint16_t{}) : of(uint32_t{});
}

}  // namespace

Stager stage_strided(const Operand& operand, int row_axes, int row_bytes) {
  const Shape rows = operand.shape.sub(0, row_axes);
  const Shape elements = operand.shape.sub(row_axes, operand.rank());
  const StridedRows loops{{rows, operand.strides.sub(0, row_axes)},
                          {elements, operand.strides.sub(row_axes, operand.rank())}};
  return make_stager(loops, element_count(rows), static_cast<int>(element_count(elements)), size_of(operand.dtype),
                     row_bytes);
}

Stager stage_windows(const WindowRows& window, int rows, int elements, size_t element_size, int row_bytes) {
  return make_stager(ImageRows{window}, rows, elements, element_size, row_bytes);
}

}  // namespace hotgraph::cuda
