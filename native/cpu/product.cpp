// A task is one block of the result. Its part of B, one slab of the depth at a time, stays in the second-level cache
// while strips of six rows pass over it and fetch the next part from memory. A is never packed.
// Multiply-adds bound it from about 30 rows up, and below that the reading of B. The slabs depend on the depth alone,
// so the number of threads never changes a sum.

#include "cpu/product.h"

#include <numeric>

namespace hotgraph::cpu {
namespace {

// Measured on Zen 3, whose 512 KiB of second-level cache hold this part of B, the next one, and rows of A.
constexpr int64_t kSlabDepth = 1536;
constexpr int64_t kBlockFloats = 32 << 10;
constexpr int64_t kBlockRows = 192;
constexpr int64_t kFewestBlockRows = 24;

/// Writes where some rows of A start.
void locate_rows(const RowLayout& layout, int64_t first, int64_t count, int64_t* offsets) {
  const int64_t length = layout.extents[3];
  const int64_t stride = layout.strides[3];
  std::array<int64_t, 4> index{};
  for (size_t axis = index.size(); axis-- > 0 && first != 0; first /= layout.extents[axis]) {
    index[axis] = first % layout.extents[axis];
  }
  while (count > 0) {
    int64_t offset = std::inner_product(index.begin(), index.end(), layout.strides.begin(), int64_t{0});
    const int64_t piece = std::min(count, length - index[3]);
    for (int64_t i = 0; i < piece; ++i, offset += stride) *offsets++ = offset;
    count -= piece;
    index[3] = 0;
    for (size_t axis = 3; axis-- > 0;) {
      if (++index[axis] < layout.extents[axis]) break;
      index[axis] = 0;
    }
  }
}

}  // namespace

BlockedProduct::BlockedProduct(Context context, const Shape& shape)
    : context_(context),
      layout_(shape.rows),
      batch_(shape.batch),
      rows_(layout_.extents[0] * layout_.extents[1] * layout_.extents[2] * layout_.extents[3]),
      columns_(shape.columns),
      packed_(shape.packed) {
  cut_depth(shape.runs);
  cut_result();
}

void BlockedProduct::cut_depth(const std::vector<Run>& runs) {
  for (const Run& run : runs) depth_ += run.depth;
  slab_depth_ = std::min(depth_, round_up(ceil_div(depth_, ceil_div(depth_, kSlabDepth)), 16));
  int64_t start = 0;
  for (Run rest : runs) {
    while (rest.depth > 0) {
      if (start % slab_depth_ == 0) slabs_.push_back({runs_.size(), 0, start, 0});
      Slab& slab = slabs_.back();
      const int64_t depth = std::min(rest.depth, slab_depth_ - slab.depth);
      runs_.push_back({rest.offset, depth});
      ++slab.run_count;
      slab.depth += depth;
      start += depth;
      rest = {rest.offset + depth, rest.depth - depth};
    }
  }
}

void BlockedProduct::cut_result() {
  const int64_t width = context_.simd.panel_width;
  const int64_t panels = ceil_div(columns_, width);
  workers_ = context_.pool.workers_for(batch_ * std::max<int64_t>(rows_, kTileRows) * panels * depth_);
  row_blocks_ = ceil_div(rows_, kBlockRows);
  int64_t block_panels = std::clamp<int64_t>(kBlockFloats / (slab_depth_ * width), 1, panels);

  // Threads divide the larger operand between them, and each reads all of the smaller one. A and the result count
  // double, since a thread that keeps its rows from one step to the next finds them in its own cache.
  const bool shares_rows = workers_ > 1 && batch_ == 1 && rows_ >= workers_ * kFewestBlockRows &&
                           2 * rows_ * (depth_ + columns_) > depth_ * columns_;
  rows_outermost_ = shares_rows || rows_ > columns_;
  const int64_t wanted = workers_ == 1 ? 1 : ceil_div(workers_ * ThreadPool::kTasksPerWorker, batch_);
  const auto split_rows = [&] {
    const int64_t needed = ceil_div(wanted, ceil_div(panels, block_panels));
    row_blocks_ = std::max(row_blocks_, std::min(needed, rows_ / kFewestBlockRows));
  };
  if (rows_outermost_ && (!shares_rows || block_panels == panels)) split_rows();
  if (shares_rows) row_blocks_ = std::min(round_up(row_blocks_, workers_), rows_ / kFewestBlockRows);
  block_panels = std::clamp<int64_t>(panels / ceil_div(wanted, row_blocks_), 1, block_panels);
  split_rows();
  block_columns_ = block_panels * width;
  column_blocks_ = ceil_div(columns_, block_columns_);
  workers_ = static_cast<int>(std::min<int64_t>(workers_, batch_ * row_blocks_ * column_blocks_));
}

int64_t BlockedProduct::first_column(int64_t block) const {
  return (rows_outermost_ ? block : block / row_blocks_) % column_blocks_ * block_columns_;
}

/// Where the next task's part of B starts. That of the batch's next product is taken to follow this one's.
int64_t BlockedProduct::panels_after(int64_t block) const {
  const bool ends = batch_ > 1 && block + 1 == row_blocks_ * column_blocks_;
  return ends ? packed_count(context_.simd, depth_, columns_) : first_column(block + 1) * depth_;
}

void BlockedProduct::run_block(const Operands& operands, int64_t block, float* scratch) const {
  const Routines& simd = context_.simd;
  const int64_t row_block = rows_outermost_ ? block / column_blocks_ : block % row_blocks_;
  const auto row_at = [&](int64_t index) {
    return std::min(rows_, ceil_div(rows_, kTileRows) * index / row_blocks_ * kTileRows);
  };
  const int64_t first_row = row_at(row_block);
  const int64_t rows = row_at(row_block + 1) - first_row;
  const int64_t column = first_column(block);
  const Output last = corner_of(operands.output, first_row, column);
  const Output partial{last.data, last.stride, nullptr, nullptr, {}};
  const auto* panels = static_cast<const float*>(operands.b.data);

  std::array<int64_t, kBlockRows> offsets;
  locate_rows(layout_, first_row, rows, offsets.data());

  ProductBlock part{};
  part.a = operands.a;
  part.stride = layout_.strides[3];
  part.offsets = offsets.data();
  part.rows = rows;
  part.columns = std::min(block_columns_, columns_ - column);
  part.panel_stride = (packed_ ? depth_ : slab_depth_) * simd.panel_width;
  for (const Slab& slab : slabs_) {
    const bool finishes = &slab == &slabs_.back();
    if (packed_) {
      part.b = panels + column * depth_ + slab.start * simd.panel_width;
      part.ahead = finishes ? panels + panels_after(block) : part.b + slab.depth * simd.panel_width;
    } else {
      pack_panels(simd, scratch, part.panel_stride, corner_of(operands.b, DType::F32, slab.start, column), DType::F32,
                  slab.depth, part.columns);
      part.ahead = part.b = scratch;
    }
    part.runs = &runs_[slab.first_run];
    part.run_count = slab.run_count;
    part.accumulate = slab.start != 0;
    const int64_t fetches = std::max<int64_t>(part.columns / simd.panel_width * slab.depth / kStripsPerFetch, 1);
    part.a_pace = std::min(ceil_div(kTileRows * part.stride, fetches), ScratchLayout::kLine);
    part.output = finishes ? last : partial;
    simd.multiply(part);
  }
}

}  // namespace hotgraph::cpu
