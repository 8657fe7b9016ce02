// Attention without the matrix of scores. Keys and values are first packed into panels. A task then takes a block of
// one head's queries through the keys, a piece at a time, with a running softmax, and sums into the result itself.
// Both products are bound by multiply-adds; with short heads the exponentials cost about half as much again.

#include <limits>

#include "cpu/panels.h"

namespace hotgraph::cpu {
namespace {

// The scores of a block and a piece take 24 KiB. The piece is a multiple of every panel width.
constexpr int64_t kBlockQueries = 24;
constexpr int64_t kPieceKeys = 256;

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
    group_.add(packed_count(context.simd, head_dim_, keys_));
    values_offset_ = group_.add(packed_count(context.simd, keys_, value_dim_));
    scratch_bytes = static_cast<size_t>(batch_ * groups_) * group_.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    context_.pool.run(batch_ * groups_, workers_, [&](int64_t group, int) { pack(arguments, group); });
    const int64_t blocks = ceil_div(queries_, kBlockQueries);
    context_.pool.run(batch_ * heads_ * blocks, workers_, [&](int64_t task, int) {
      attend(arguments, task / blocks / heads_, task / blocks % heads_, task % blocks * kBlockQueries);
    });
  }

 private:
  const float* row_of(const Arguments& arguments, AttentionInput which, int64_t batch, int64_t head,
                      int64_t row) const {
    const auto* data = input<float>(arguments, which);
    const Strides& strides = strides_[which];
    return data ? data + batch * strides[0] + head * strides[1] + row * strides[2] : nullptr;
  }

  void pack(const Arguments& arguments, int64_t index) const {
    const int64_t width = context_.simd.panel_width;
    float* packed = arguments.scratch.as<float>() + index * group_.count();
    const float* keys = row_of(arguments, kKey, index / groups_, index % groups_, 0);
    const float* values = row_of(arguments, kValue, index / groups_, index % groups_, 0);
    pack_panels(context_.simd, packed, head_dim_ * width, {keys, 1, strides_[kKey][2]}, DType::F32, head_dim_, keys_);
    pack_panels(context_.simd, packed + values_offset_, keys_ * width, {values, strides_[kValue][2], 1}, DType::F32,
                keys_, value_dim_);
  }

  int64_t keys_seen_by(int64_t query) const {
    return attention_.causal ? std::max<int64_t>(query + keys_ - queries_ + 1, 0) : keys_;
  }

  /// Turns one query's scores for a piece into weights. Gives the factor by which the earlier ones shrink.
  float weigh(RunningSoftmax& state, float* scores, const float* mask, int64_t seen, int64_t count) const {
    std::array<float, kPieceKeys> gathered;
    if (mask && strides_[kMask][3] != 1) {
      copy_block({gathered.data(), 0, 1}, {mask, 0, strides_[kMask][3]}, 1, seen, sizeof(float));
      mask = gathered.data();
    }
    std::fill(scores + seen, scores + count, 0.0F);
    return context_.simd.softmax_piece(state, scores, mask, seen);
  }

  void attend(const Arguments& arguments, int64_t batch, int64_t head, int64_t first) const {
    const Routines& simd = context_.simd;
    const int64_t rows = std::min(kBlockQueries, queries_ - first);
    const float* keys = arguments.scratch.as<float>() + (batch * groups_ + head / (heads_ / groups_)) * group_.count();
    const float* values = keys + values_offset_;
    const int64_t stride = result_strides_[2];
    float* y = arguments.result.as<float>() + batch * result_strides_[0] + head * result_strides_[1] + first * stride;

    alignas(64) std::array<float, kBlockQueries * kPieceKeys> scores;
    std::array<RunningSoftmax, kBlockQueries> states{};
    states.fill({-std::numeric_limits<float>::infinity(), 0});
    const int64_t end = std::max<int64_t>(keys_seen_by(first + rows - 1), 1);
    for (int64_t key = 0; key < end; key += kPieceKeys) {
      const int64_t count = std::min(kPieceKeys, end - key);
      const int64_t width = round_up(count, ScratchLayout::kLine);
      multiply(simd, {row_of(arguments, kQuery, batch, head, first),
                      strides_[kQuery][2],
                      keys + key * head_dim_,
                      head_dim_ * simd.panel_width,
                      rows,
                      head_dim_,
                      count,
                      false,
                      {scores.data(), width, nullptr, nullptr, {.scale = attention_.scale}}});
      for (int64_t row = 0; row < rows; ++row) {
        const float* mask = row_of(arguments, kMask, batch, head, first + row);
        const float shrink = weigh(states[static_cast<size_t>(row)], scores.data() + row * width,
                                   mask ? mask + key * strides_[kMask][3] : nullptr,
                                   std::clamp<int64_t>(keys_seen_by(first + row) - key, 0, count), count);
        if (key != 0 && shrink != 1) simd.scale(y + row * stride, shrink, value_dim_);
      }
      multiply(simd, {scores.data(),
                      width,
                      values + key * simd.panel_width,
                      keys_ * simd.panel_width,
                      rows,
                      count,
                      value_dim_,
                      key != 0,
                      {y, stride, nullptr, nullptr, {}}});
    }
    for (int64_t row = 0; row < rows; ++row) {
      const float sum = states[static_cast<size_t>(row)].sum;
      simd.scale(y + row * stride, sum == 0 && attention_.zero_masked_rows ? 0 : 1 / sum, value_dim_);
    }
  }

  Context context_;
  op::Attention attention_;
  int64_t batch_, heads_, groups_, queries_, keys_, head_dim_, value_dim_;
  std::array<Strides, 4> strides_;
  Strides result_strides_;
  int workers_;
  ScratchLayout group_;  ///< The packed keys and values of one group.
  int64_t values_offset_ = 0;
};

}  // namespace

Selection select(Context context, const Problem& problem, const op::Attention& attention) {
  if (problem.result.dtype != DType::F32) return {nullptr, "the fused kernel takes float32"};
  return {std::make_unique<AttentionKernel>(context, problem, attention)};
}

}  // namespace hotgraph::cpu
