#pragma once

#include <vector>

#include "cpu/panels.h"

namespace hotgraph::cpu {

/// Where the rows of A start: four nested loops, the innermost last. A matrix needs only that one.
struct RowLayout {
  std::array<int64_t, 4> extents{1, 1, 1, 1};
  std::array<int64_t, 4> strides{};
};

/// A batch of float32 matrix products, cut into blocks for the caches and the threads. MatMul and Conv are both this.
class BlockedProduct {
 public:
  struct Shape {
    int64_t batch = 1;
    RowLayout rows;
    std::vector<Run> runs;  ///< What one row of A consists of.
    int64_t columns = 0;
    bool packed = true;  ///< Whether B is in panels. If not, each block is packed into scratch memory as it is needed.
  };

  /// One product of the batch. The strides of a packed B mean nothing.
  struct Operands {
    const float* a;
    Block<const void> b;
    Output output;
  };

  BlockedProduct(Context context, const Shape& shape);

  int64_t scratch_count() const { return packed_ ? 0 : workers_ * block_count(); }

  /// operands_of(i) gives the Operands of product i.
  template <class OperandsOf>
  void run(float* scratch, const OperandsOf& operands_of) const {
    const int64_t blocks = row_blocks_ * column_blocks_;
    context_.pool.run(batch_ * blocks, workers_, [&](int64_t task, int worker) {
      run_block(operands_of(task / blocks), task % blocks, packed_ ? nullptr : scratch + worker * block_count());
    });
  }

 private:
  /// Runs that are summed in one pass over a block.
  struct Slab {
    size_t first_run;
    int64_t run_count;
    int64_t start, depth;
  };

  void cut_depth(const std::vector<Run>& runs);
  void cut_result();
  int64_t block_count() const { return round_up(slab_depth_ * block_columns_, ScratchLayout::kLine); }
  int64_t first_column(int64_t block) const;
  int64_t panels_after(int64_t block) const;
  void run_block(const Operands& operands, int64_t block, float* scratch) const;

  Context context_;
  RowLayout layout_;
  int64_t batch_, rows_, columns_;
  bool packed_;
  int64_t depth_ = 0, slab_depth_ = 0;
  std::vector<Run> runs_;
  std::vector<Slab> slabs_;
  int workers_ = 1;
  int64_t block_columns_ = 0, row_blocks_ = 0, column_blocks_ = 0;
  bool rows_outermost_ = false;
};

}  // namespace hotgraph::cpu
