// IntegerProduct on the 8-bit tensor cores. A warp makes 16 x 32 sums, and each lane reads its 16 bytes of a row
// straight from global memory: both sides order the depth alike, so it need not be the instruction's order. The
// first-level cache bounds it. The sums that take the zero points out are products with ones.
//
// Groups of a few filters, as in a depthwise convolution, take one thread for each sum.

#include "device/geometry.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/heavy_output.cuh"
#include "kernels/indexing.cuh"
#include "kernels/warp.cuh"
#include "quantized/select.h"

namespace hotgraph::cuda {
namespace {

using op::IntegerProduct;

constexpr int kChunk = 16;
constexpr int kTileRows = 16;
constexpr int kColumnGroups = 4;
constexpr int kTileColumns = 8 * kColumnGroups;
constexpr int kThreads = 4 * kWarpSize;
constexpr int64_t kFewestTiledColumns = 4;

/// The rows of a matrix are read as the pixels of an image, under a window of one tap.
struct Task {
  struct Axis {
    Extent out, size;
    int64_t in, stride, dilation, pad_before;
  };

  Axis axes[3];
  Extent channels;  ///< Of one group.
  int64_t pixel_stride;
  int64_t rows, depth;  ///< Of one matrix.
  Extent matrices, columns, row_tiles, column_tiles;
  int64_t x_matrix_stride, y_matrix_stride, y_row_stride, vector_matrix_stride;
};

struct Operands {
  const uint8_t* x;
  const int8_t* w;
  const void* x_zero;
  bool calibrated;
  const int8_t* w_zero;
  const int32_t* offset;
  const float* scale;
  HeavyOutput output;

  __device__ __forceinline__ int data_zero() const {
    return calibrated ? static_cast<int>(static_cast<const float*>(x_zero)[1]) : *static_cast<const uint8_t*>(x_zero);
  }
  __device__ __forceinline__ int weight_zero(const Task& task, int64_t matrix, int64_t column) const {
    return w_zero ? w_zero[matrix * task.vector_matrix_stride + column] : 0;
  }

  __device__ __forceinline__ void store(const Task& task, int64_t matrix, int64_t row, int64_t column,
                                        uint32_t sum) const {
    const int64_t index = matrix * task.y_matrix_stride + row * task.y_row_stride + column;
    const int64_t channel = matrix * task.vector_matrix_stride + column;
    const auto whole = static_cast<int32_t>(sum + (offset ? offset[channel] : 0));
    if (scale) {
      const float x_scale = calibrated ? *static_cast<const float*>(x_zero) : 1;
      float value[1] = {__fmul_rn(static_cast<float>(whole), x_scale * scale[channel])};
      output.store(index, channel, value);
    } else {
      static_cast<int32_t*>(output.result)[index] = whole;
    }
  }
};

struct Row {
  __device__ __forceinline__ Row(const Task& task, const uint8_t* x, int64_t matrix, int64_t row)
      : data(x + matrix * task.x_matrix_stride), image(row) {
#pragma unroll
    for (int i = 2; i >= 0; --i)
      origin[i] = peel(image, task.axes[i].out) * task.axes[i].stride - task.axes[i].pad_before;
  }

  /// Null in the padding.
  __device__ __forceinline__ const uint8_t* at(const Task& task, int64_t k) const {
    const int64_t channel = peel(k, task.channels);
    int64_t pixel = 0, step = 1;
    bool inside = true;
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      const int64_t position = origin[i] + peel(k, task.axes[i].size) * task.axes[i].dilation;
      inside = inside && position >= 0 && position < task.axes[i].in;
      pixel += position * step;
      step *= task.axes[i].in;
    }
    return inside ? data + (image * step + pixel) * task.pixel_stride + channel : nullptr;
  }

  const uint8_t* data;
  int64_t image;
  int64_t origin[3];
};

/// The 16 bytes from `first` on, with `padding` where `at` gives null and zeros beyond the depth.
template <bool kAligned, class At>
__device__ __forceinline__ uint4 load_chunk(int64_t first, int64_t depth, uint32_t padding, At at) {
  if constexpr (kAligned) {
    if (first >= depth) return {};
    const void* bytes = at(first);
    padding *= 0x01010101U;
    return bytes ? *static_cast<const uint4*>(bytes) : uint4{padding, padding, padding, padding};
  } else {
    uint64_t low = 0, high = 0;
#pragma unroll 1
    for (int i = 0; i < kChunk && first + i < depth; ++i) {
      const void* byte = at(first + i);
      const uint64_t value = uint64_t{byte ? *static_cast<const uint8_t*>(byte) : padding} << (i % 8 * 8);
      low |= i < 8 ? value : 0;
      high |= i < 8 ? 0 : value;
    }
    return {static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32), static_cast<uint32_t>(high),
            static_cast<uint32_t>(high >> 32)};
  }
}

/// Lane l gives chunks of rows l / 4 and l / 4 + 8 and of column l / 4, and holds those rows' sums in columns
/// 2 * (l % 4) and the next.
__device__ __forceinline__ void multiply_chunks(uint32_t (&sums)[4], uint4 upper, uint4 lower, uint4 w) {
  const auto multiply = [&](uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  };
  multiply(upper.x, lower.x, upper.y, lower.y, w.x, w.y);
  multiply(upper.z, lower.z, upper.w, lower.w, w.z, w.w);
}

template <bool kAligned>
__global__ void __launch_bounds__(kThreads)
    integer_tiles(const __grid_constant__ Task task, const __grid_constant__ Operands operands, int64_t tiles) {
  begin_kernel();
  constexpr uint4 kOnes{0x01010101, 0x01010101, 0x01010101, 0x01010101};
  const int line = threadIdx.x % kWarpSize / 4, quarter = threadIdx.x % 4;
  const uint32_t x_zero = operands.data_zero();
  for (int64_t tile = thread_in_grid() / kWarpSize; tile < tiles; tile += threads_in_grid() / kWarpSize) {
    int64_t matrix = tile;
    const int64_t first_row = peel(matrix, task.row_tiles) * kTileRows + line;
    const int64_t first_column = peel(matrix, task.column_tiles) * kTileColumns;
    // Rows and columns beyond the last repeat it, and are not stored.
    const Row upper(task, operands.x, matrix, min(first_row, task.rows - 1));
    const Row lower(task, operands.x, matrix, min(first_row + 8, task.rows - 1));

    uint32_t sums[kColumnGroups][4] = {}, column_sums[kColumnGroups][4] = {}, row_sums[4] = {};
    for (int64_t step = 0; step < task.depth; step += 4 * kChunk) {
      const int64_t k = step + quarter * kChunk;
      const uint4 a = load_chunk<kAligned>(k, task.depth, x_zero, [&](int64_t i) { return upper.at(task, i); });
      const uint4 b = load_chunk<kAligned>(k, task.depth, x_zero, [&](int64_t i) { return lower.at(task, i); });
      uint4 w[kColumnGroups];
#pragma unroll
      for (int group = 0; group < kColumnGroups; ++group) {
        const int64_t column = matrix * task.columns.size + min(first_column + 8 * group + line, task.columns.size - 1);
        w[group] =
            load_chunk<kAligned>(k, task.depth, 0, [&](int64_t i) { return operands.w + column * task.depth + i; });
      }
      __syncwarp();
      multiply_chunks(row_sums, a, b, kOnes);
#pragma unroll
      for (int group = 0; group < kColumnGroups; ++group) {
        multiply_chunks(sums[group], a, b, w[group]);
        multiply_chunks(column_sums[group], kOnes, kOnes, w[group]);
      }
    }

#pragma unroll
    for (int i = 0; i < 4 * kColumnGroups; ++i) {
      const int64_t row = first_row + i % 4 / 2 * 8, column = first_column + i / 4 * 8 + 2 * quarter + i % 2;
      if (row >= task.rows || column >= task.columns.size) continue;
      const uint32_t centred_row = row_sums[i % 4] - static_cast<uint32_t>(task.depth) * x_zero;
      operands.store(task, matrix, row, column,
                     sums[i / 4][i % 4] - x_zero * column_sums[i / 4][i % 4] -
                         operands.weight_zero(task, matrix, column) * centred_row);
    }
  }
}

__global__ void integer_sums(const __grid_constant__ Task task, const __grid_constant__ Operands operands,
                             int64_t count) {
  begin_kernel();
  const int x_zero = operands.data_zero();
  for (int64_t item = thread_in_grid(); item < count; item += threads_in_grid()) {
    int64_t row = item;
    const int64_t column = peel(row, task.columns), matrix = peel(row, task.matrices);
    const Row x(task, operands.x, matrix, row);
    const int8_t* w = operands.w + (matrix * task.columns.size + column) * task.depth;
    const int w_zero = operands.weight_zero(task, matrix, column);
    uint32_t sum = 0;
    for (int64_t k = 0; k < task.depth; ++k) {
      if (const uint8_t* code = x.at(task, k)) sum += (*code - x_zero) * (w[k] - w_zero);
    }
    operands.store(task, matrix, row, column, sum);
  }
}

Task task_of(const Problem& problem, const IntegerProduct& product) {
  const Shape& w = problem.inputs[op::kWeight].shape;
  const int64_t rows = problem.result.count() / (w[0] * w[1]);
  Task task{.axes = {},
            .channels = Extent(w[2]),
            .pixel_stride = w[2],
            .rows = rows,
            .depth = w[2],
            .matrices = Extent(w[0]),
            .columns = Extent(w[1]),
            .row_tiles = Extent(ceil_div(rows, kTileRows)),
            .column_tiles = Extent(ceil_div(w[1], kTileColumns)),
            .x_matrix_stride = rows * w[2],
            .y_matrix_stride = rows * w[1],
            .y_row_stride = w[1],
            .vector_matrix_stride = 0};
  for (Task::Axis& axis : task.axes) axis = {Extent(1), Extent(1), 1, 1, 1, 0};
  if (!product.window) return task;

  const WindowGeometry window = window_geometry(problem, *product.window);
  for (int i = 0; i < 3; ++i) {
    task.axes[i] = {Extent(window.out[i]), Extent(window.size[i]), window.in[i],
                    window.strides[i],     window.dilations[i],    window.pad_before[i]};
  }
  task.channels = Extent(window.in_channels / w[0]);
  task.pixel_stride = window.in_channels;
  task.x_matrix_stride = task.channels.size;
  task.y_matrix_stride = task.vector_matrix_stride = w[1];
  task.y_row_stride = window.out_channels;
  return task;
}

}  // namespace

Selection select_integer_product(const Context&, const Problem& problem) {
  const auto& product = std::get<IntegerProduct>(problem.op);
  const Task task = task_of(problem, product);
  const bool tiled = !product.window || task.columns.size >= kFewestTiledColumns;
  const bool aligned = task.channels.size % kChunk == 0 && aligned_for(problem.inputs[op::kData], kChunk) &&
                       aligned_for(problem.inputs[op::kWeight], kChunk);
  const auto kernel = !tiled ? integer_sums : (aligned ? integer_tiles<true> : integer_tiles<false>);
  const int64_t items =
      tiled ? task.matrices.size * task.row_tiles.size * task.column_tiles.size : problem.result.count();
  const LaunchShape shape = tiled ? LaunchShape{blocks_for(items, kThreads / kWarpSize), kThreads} : flat_launch(items);
  const bool calibrated = problem.inputs[IntegerProduct::kDataZero].dtype == DType::F32;
  const HeavyOutput output = HeavyOutput::of(problem, product.epilogue);
  return accept(tiled ? "int8 mma" : "int8 direct", [=](CudaStream& stream, const Arguments& arguments) {
    const Operands operands{optional_input<uint8_t>(arguments, op::kData),
                            optional_input<int8_t>(arguments, op::kWeight),
                            optional_input(arguments, IntegerProduct::kDataZero),
                            calibrated,
                            optional_input<int8_t>(arguments, IntegerProduct::kWeightZero),
                            optional_input<int32_t>(arguments, IntegerProduct::kOffset),
                            optional_input<float>(arguments, IntegerProduct::kScale),
                            output.at(arguments)};
    launch(stream, kernel, shape, task, operands, items);
  });
}

}  // namespace hotgraph::cuda
