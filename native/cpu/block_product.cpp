// BlockProduct. Codes, scales and zeros are each packed in panels. A few rows multiply the codes as they are read, and
// decoding bounds them. For more, a task unpacks a block of the weights to floats in its scratch memory and takes a
// band of rows through it, and multiply-adds bound that.

#include <cstring>
#include <numeric>

#include "base/text.h"
#include "cpu/packed_input.h"
#include "cpu/panels.h"
#include "cpu/simd/integer.h"

namespace hotgraph::cpu {
namespace {

using op::BlockProduct;

/// Unpacking costs about as much as decoding for this many rows.
constexpr int64_t kMostDirectRows = 2;
constexpr int64_t kSlabDepth = 512;
constexpr int64_t kBlockColumns = 64;
constexpr int64_t kBandRows = 384;

/// A matrix [columns, words] of 32-bit words, as panels [words, width] that are filled up with zeros.
Packing word_panels(Context context, const Problem& problem, int input) {
  const Operand& matrix = problem.inputs[input];
  const int64_t width = context.simd.panel_width;
  const int64_t columns = matrix.present ? matrix.shape[0] : 1;
  const int64_t words = static_cast<int64_t>(matrix.bytes()) / columns / 4;
  const auto write = [=, dtype = matrix.dtype](const HostTensor& source, std::byte* destination) {
    const HostTensor rows = is_float(dtype) ? source.converted(dtype) : source.dense();
    context.pool.run(ceil_div(columns, width), context.pool.workers_for(2 * columns * words), [&](int64_t panel, int) {
      const int64_t start = panel * width * words * 4, present = std::min(width, columns - panel * width);
      if (present < width) std::memset(destination + start, 0, static_cast<size_t>(width * words * 4));
      copy_strided(destination + start, {1, width}, rows.data + start, {words, 1}, {present, words}, 4);
    });
  };
  return {input, cat("word panels of ", width), static_cast<size_t>(round_up(columns, width) * words * 4), write};
}

class BlockKernel final : public Kernel {
 public:
  BlockKernel(Context context, const Problem& problem, const BlockProduct& product)
      : context_(context),
        product_(product),
        depth_(problem.inputs[op::kData].shape[-1]),
        columns_(problem.result.shape[-1]),
        rows_(problem.result.count() / columns_),
        blocks_(ceil_div(depth_, product.block)),
        slab_blocks_(std::clamp<int64_t>(kSlabDepth / product.block, 1, blocks_)),
        workers_(context.pool.workers_for((rows_ + 1) * depth_ * columns_ / 16)) {
    name = cat(is_direct() ? "matvec_" : "gemm_", product.bits, "bit");
    ScratchLayout scratch;
    scratch.add(is_direct() ? rows_ * blocks_ * (product.block + 1) : workers_ * slab_depth() * kBlockColumns);
    codes_ = PackedInput(*this, scratch, problem, word_panels(context, problem, op::kWeight));
    scales_ = PackedInput(*this, scratch, problem, word_panels(context, problem, BlockProduct::kScales));
    zeros_ = PackedInput(*this, scratch, problem, word_panels(context, problem, BlockProduct::kZeros));
    scratch_bytes = scratch.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const CodePanel weights{product_.bits,
                            product_.block,
                            blocks_,
                            codes_.prepare<uint32_t>(arguments),
                            scales_.prepare<float>(arguments),
                            zeros_.prepare<float>(arguments)};
    const auto* x = input<float>(arguments, op::kData);
    const Output output = output_of(arguments, columns_, product_.epilogue);
    auto* scratch = arguments.scratch.as<float>();
    if (is_direct()) return multiply_directly(x, weights, output, scratch);
    const int64_t bands = ceil_div(rows_, kBandRows), band_rows = ceil_div(rows_, bands);
    context_.pool.run(ceil_div(columns_, kBlockColumns) * bands, workers_, [&](int64_t task, int worker) {
      const int64_t row = task % bands * band_rows;
      multiply_unpacked(x + row * depth_, std::min(band_rows, rows_ - row), weights, task / bands * kBlockColumns,
                        corner_of(output, row, 0), scratch + worker * slab_depth() * kBlockColumns);
    });
  }

 private:
  bool is_direct() const { return rows_ <= kMostDirectRows; }
  int64_t slab_depth() const { return slab_blocks_ * product_.block; }

  /// Some blocks of the panel that starts at `column`.
  CodePanel part_of(CodePanel weights, int64_t column, int64_t first_block, int64_t blocks) const {
    const int64_t start = column * blocks_ + first_block * context_.simd.panel_width;
    weights.blocks = blocks;
    weights.words += start * (weights.block * weights.bits / 32);
    weights.scales += start;
    if (weights.zeros) weights.zeros += start;
    return weights;
  }

  void multiply_directly(const float* x, const CodePanel& weights, const Output& output, float* padded) const {
    const int64_t length = blocks_ * product_.block, width = context_.simd.panel_width;
    float* block_sums = padded + rows_ * length;
    for (int64_t row = 0; row < rows_; ++row) {
      std::fill_n(std::copy_n(x + row * depth_, depth_, padded + row * length), length - depth_, 0.0F);
    }
    for (int64_t block = 0; block < rows_ * blocks_; ++block) {
      block_sums[block] = std::reduce(padded + block * product_.block, padded + (block + 1) * product_.block);
    }
    context_.pool.run_ranges(ceil_div(columns_, width), workers_, [&](int64_t first, int64_t last, int) {
      std::array<float, kMostDirectRows * kBlockColumns> sums;
      for (int64_t column = first * width; column < last * width; column += width) {
        for (int64_t row = 0; row < rows_; ++row) {
          context_.simd.integer().multiply_row(part_of(weights, column, 0, blocks_), padded + row * length,
                                               block_sums + row * blocks_, sums.data() + row * width);
        }
        context_.simd.finish(corner_of(output, 0, column), sums.data(), width, rows_,
                             std::min(width, columns_ - column));
      }
    });
  }

  void multiply_unpacked(const float* x, int64_t rows, const CodePanel& weights, int64_t column, const Output& output,
                         float* slab) const {
    const Routines& simd = context_.simd;
    const int64_t columns = std::min(kBlockColumns, columns_ - column);
    const Output last = corner_of(output, 0, column);
    const Output partial{last.data, last.stride, nullptr, nullptr, {}};
    for (int64_t block = 0; block < blocks_; block += slab_blocks_) {
      const int64_t blocks = std::min(slab_blocks_, blocks_ - block), start = block * product_.block;
      for (int64_t i = 0; i < columns; i += simd.panel_width) {
        simd.integer().unpack(part_of(weights, column + i, block, blocks), slab + i * slab_depth());
      }
      multiply(simd,
               {x + start, depth_, slab, simd.panel_width * slab_depth(), rows, std::min(slab_depth(), depth_ - start),
                columns, block != 0, block + blocks == blocks_ ? last : partial});
    }
  }

  Context context_;
  BlockProduct product_;
  int64_t depth_, columns_, rows_, blocks_, slab_blocks_;
  int workers_;
  PackedInput codes_, scales_, zeros_;
};

}  // namespace

Selection select(Context context, const Problem& problem, const BlockProduct& product) {
  if (problem.result.dtype != DType::F32) return {nullptr, "it takes float32"};
  return {std::make_unique<BlockKernel>(context, problem, product)};
}

}  // namespace hotgraph::cpu
