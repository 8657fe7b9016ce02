// Attention without the matrix of scores. Keys and values are first packed into panels. A task then takes a block of
// one head's queries through the keys, a piece at a time, with a running softmax, and sums into the result itself. The
// piece stays in the second-level cache for the whole block, and the scores of a band of it in the first. Both products
// are bound by multiply-adds; with short heads the exponentials cost about a quarter as much again. Very few queries
// read the keys and values where they lie.

#include <limits>

#include "cpu/panels.h"

namespace hotgraph::cpu {
namespace {

// The scores of a band and a piece take 12 KiB. The piece is a multiple of every panel width.
constexpr int64_t kBandQueries = 12;
constexpr int64_t kPieceKeys = 256;
constexpr int64_t kMostBlockQueries = 16 * kBandQueries;
constexpr float kUnseen = -std::numeric_limits<float>::infinity();

enum AttentionInput : uint8_t { kQuery, kKey, kValue, kMask };

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(Context context, const Problem& problem, const op::Attention& attention)
      : context_(context),
        attention_(attention),
        batch_(problem.result.shape[0]),
        heads_(problem.result.shape[1]),
        groups_(problem.inputs[kKey].shape[1]),
        queries_(problem.result.shape[2]),
        keys_(problem.inputs[kKey].shape[2]),
        head_dim_(problem.inputs[kKey].shape[3]),
        value_dim_(problem.result.shape[3]),
        result_strides_(problem.result.strides),
        workers_(context.pool.workers_for(batch_ * heads_ * queries_ * keys_ * (head_dim_ + value_dim_) / 8)) {
    name = "attention";
    for (size_t i = 0; i < problem.inputs.size(); ++i) strides_[i] = problem.inputs[i].strides;
    const int64_t wanted = ceil_div(workers_ == 1 ? 1 : workers_ * ThreadPool::kTasksPerWorker, batch_ * heads_);
    block_ = round_up(ceil_div(queries_, std::max(wanted, ceil_div(queries_, kMostBlockQueries))), kBandQueries);
    if (!packs()) return;
    group_.add(packed_count(context.simd, head_dim_, keys_));
    values_offset_ = group_.add(packed_count(context.simd, keys_, value_dim_));
    // With many groups, a thread packs each just before it attends to it, and it never leaves the cache.
    by_groups_ = workers_ == 1 || batch_ * groups_ >= workers_ * ThreadPool::kTasksPerWorker;
    scratch_bytes = static_cast<size_t>(by_groups_ ? workers_ : batch_ * groups_) * group_.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const int64_t blocks = ceil_div(queries_, block_);
    const int64_t group_tasks = heads_ / groups_ * blocks;
    const auto room = [&](int64_t index) { return arguments.scratch.as<float>() + index * group_.count(); };
    const auto attend_in = [&](int64_t task, const float* packed) {
      attend(arguments, packed, task / blocks / heads_, task / blocks % heads_, task % blocks * block_);
    };
    if (packs()) {
      context_.pool.run(batch_ * groups_, workers_, [&](int64_t group, int worker) {
        pack(arguments, group, room(by_groups_ ? worker : group));
        for (int64_t i = 0; by_groups_ && i < group_tasks; ++i) attend_in(group * group_tasks + i, room(worker));
      });
    }
    if (by_groups_) return;
    context_.pool.run(batch_ * heads_ * blocks, workers_,
                      [&](int64_t task, int) { attend_in(task, packs() ? room(task / group_tasks) : nullptr); });
  }

 private:
  bool packs() const { return queries_ * (heads_ / groups_) >= kFewestRowsToPack; }

  const float* row_of(const Arguments& arguments, AttentionInput which, int64_t batch, int64_t head,
                      int64_t row) const {
    const auto* data = input<float>(arguments, which);
    const Strides& strides = strides_[which];
    return data ? data + batch * strides[0] + head * strides[1] + row * strides[2] : nullptr;
  }

  void pack(const Arguments& arguments, int64_t index, float* packed) const {
    const int64_t width = context_.simd.panel_width;
    const float* keys = row_of(arguments, kKey, index / groups_, index % groups_, 0);
    const float* values = row_of(arguments, kValue, index / groups_, index % groups_, 0);
    pack_panels(context_.simd, packed, head_dim_ * width, {keys, 1, strides_[kKey][2]}, DType::F32, head_dim_, keys_);
    pack_panels(context_.simd, packed + values_offset_, keys_ * width, {values, strides_[kValue][2], 1}, DType::F32,
                keys_, value_dim_);
  }

  int64_t keys_seen_by(int64_t query) const {
    return attention_.causal ? std::max<int64_t>(query + keys_ - queries_ + 1, 0) : keys_;
  }

  /// Some queries of one head.
  struct Band {
    int64_t first, rows;
    const float* queries;
    const float* mask;
    float* y;
    RunningSoftmax* states;
    const float *keys, *values;  ///< The packed ones, if there are any.
  };

  /// A mask that is the same for all queries is the bias of the first product.
  bool mask_is_bias() const {
    return !strides_[kMask].empty() && (strides_[kMask][2] == 0 || queries_ == 1) && strides_[kMask][3] == 1;
  }

  void add_mask(float* scores, const float* mask, int64_t count) const {
    std::array<float, kPieceKeys> gathered;
    if (strides_[kMask][3] != 1) {
      copy_block({gathered.data(), 0, 1}, {mask, 0, strides_[kMask][3]}, 1, count, sizeof(float));
      mask = gathered.data();
    }
    context_.simd.finish({scores, 0, mask, nullptr, {}}, scores, 0, 1, count);
  }

  /// The first band of a block fetches the next piece.
  int64_t keys_ahead(const Band& band) const { return band.first % block_ == 0 ? kPieceKeys : 0; }

  void score(const Band& band, int64_t key, int64_t count, const Output& scores) const {
    const Routines& simd = context_.simd;
    if (packs()) {
      const float* keys = band.keys + key * head_dim_;
      return multiply(simd, {band.queries, strides_[kQuery][2], keys, head_dim_ * simd.panel_width, band.rows,
                             head_dim_, count, false, scores, keys + keys_ahead(band) * head_dim_});
    }
    for (int64_t row = 0; row < band.rows; ++row) {
      simd.dot_rows({band.queries + row * strides_[kQuery][2], band.keys + key * strides_[kKey][2], strides_[kKey][2],
                     head_dim_, count, false, scores.data + row * scores.stride});
    }
    simd.finish(scores, scores.data, scores.stride, band.rows, count);
  }

  void add_values(const Band& band, int64_t key, int64_t count, const float* weights, int64_t width) const {
    const Routines& simd = context_.simd;
    const Output sums{band.y, result_strides_[2], nullptr, nullptr, {}};
    if (packs()) {
      const float* values = band.values + key * simd.panel_width;
      return multiply(simd, {weights, width, values, keys_ * simd.panel_width, band.rows, count, value_dim_, key != 0,
                             sums, values + keys_ahead(band) * simd.panel_width});
    }
    for (int64_t row = 0; row < band.rows; ++row) {
      simd.blend_rows({weights + row * width, band.values + key * strides_[kValue][2], strides_[kValue][2], count,
                       value_dim_, key != 0, band.y + row * sums.stride});
    }
  }

  void attend_to_piece(const Band& band, int64_t key) const {
    const Routines& simd = context_.simd;
    const int64_t count = std::min(kPieceKeys, std::max<int64_t>(keys_seen_by(band.first + band.rows - 1), 1) - key);
    if (count <= 0) return;
    const int64_t width = round_up(count, ScratchLayout::kLine);
    const float* mask = band.mask ? band.mask + key * strides_[kMask][3] : nullptr;

    alignas(64) std::array<float, kBandQueries * kPieceKeys> scores;
    const Output scaled{scores.data(), width, mask_is_bias() ? mask : nullptr, nullptr, {.scale = attention_.scale}};
    score(band, key, count, scaled);
    for (int64_t row = 0; row < band.rows; ++row) {
      float* line = scores.data() + row * width;
      if (mask && !scaled.bias) add_mask(line, mask + row * strides_[kMask][2], count);
      std::fill(line + std::clamp<int64_t>(keys_seen_by(band.first + row) - key, 0, count), line + width, kUnseen);
    }

    std::array<float, kBandQueries> shrinks;
    simd.softmax_pieces(band.states, shrinks.data(), scores.data(), band.rows, width);
    for (int64_t row = 0; key != 0 && row < band.rows; ++row) {
      const float shrink = shrinks[static_cast<size_t>(row)];
      if (shrink != 1) simd.scale(band.y + row * result_strides_[2], shrink, value_dim_);
    }
    add_values(band, key, count, scores.data(), width);
  }

  void attend(const Arguments& arguments, const float* packed, int64_t batch, int64_t head, int64_t first) const {
    const int64_t rows = std::min(block_, queries_ - first);
    const int64_t group = head / (heads_ / groups_);
    const int64_t stride = result_strides_[2];
    float* y = arguments.result.as<float>() + batch * result_strides_[0] + head * result_strides_[1] + first * stride;

    std::array<RunningSoftmax, kMostBlockQueries> states;
    std::fill_n(states.begin(), rows, RunningSoftmax{kUnseen, 0});
    for (int64_t key = 0; key < keys_; key += kPieceKeys) {
      for (int64_t row = 0; row < rows; row += kBandQueries) {
        const Band band{first + row,
                        std::min(kBandQueries, rows - row),
                        row_of(arguments, kQuery, batch, head, first + row),
                        row_of(arguments, kMask, batch, head, first + row),
                        y + row * stride,
                        states.data() + row,
                        packed ? packed : row_of(arguments, kKey, batch, group, 0),
                        packed ? packed + values_offset_ : row_of(arguments, kValue, batch, group, 0)};
        attend_to_piece(band, key);
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      const float sum = states[static_cast<size_t>(row)].sum;
      context_.simd.scale(y + row * stride, sum == 0 && attention_.zero_masked_rows ? 0 : 1 / sum, value_dim_);
    }
  }

  Context context_;
  op::Attention attention_;
  int64_t batch_, heads_, groups_, queries_, keys_, head_dim_, value_dim_;
  std::array<Strides, 4> strides_;
  Strides result_strides_;
  int workers_;
  int64_t block_ = 0;  ///< The queries in a task.
  bool by_groups_ = false;
  ScratchLayout group_;  ///< The packed keys and values of one group.
  int64_t values_offset_ = 0;
};

}  // namespace

Selection select(Context context, const Problem& problem, const op::Attention& attention) {
  if (problem.result.dtype != DType::F32) return {nullptr, "the fused kernel takes float32"};
  return {std::make_unique<AttentionKernel>(context, problem, attention)};
}

}  // namespace hotgraph::cpu
