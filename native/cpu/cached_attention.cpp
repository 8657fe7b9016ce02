// CachedAttention. A group's keys are cached as [head_dim, capacity] and its values as [capacity, head_dim], each cut
// into wide panels, so both products read the cache where it lies, and in order.
//
// After the new tokens are rotated and cached, a task takes a block of queries, in which all the heads of a group lie
// side by side, through a span of keys with a running softmax. Few tokens have several spans, so that threads can share
// a long cache, and a last pass merges them. Reading the cache bounds one token, and multiply-adds bound many.

#include <cmath>
#include <cstring>
#include <limits>

#include "cpu/block.h"
#include "cpu/loops.h"
#include "cpu/wide_panels.h"

namespace hotgraph::cpu {
namespace {

using op::CachedAttention;

// The scores of a block and a piece take 12 KiB. The piece is a multiple of every panel width.
constexpr int64_t kBlockQueries = 24;
constexpr int64_t kPieceKeys = 128;
constexpr int64_t kMostSpans = 16;
constexpr size_t kLongestHead = 256;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Range {
  int64_t first, last;
};

/// The last panel of a matrix has only the columns that are left.
struct Panel {
  std::byte* data;
  int64_t width;
};

/// The cosines and sines of one position, times the magnitude.
struct Rotation {
  std::array<float, kLongestHead / 2> cosines, sines;
};

class CachedAttentionKernel final : public Kernel {
 public:
  CachedAttentionKernel(Context context, const Problem& problem, const CachedAttention& attention)
      : context_(context),
        attention_(attention),
        tokens_(problem.result.shape[0]),
        groups_(problem.inputs[CachedAttention::kCache].shape[1]),
        group_heads_(problem.result.shape[1] / groups_),
        head_dim_(problem.result.shape[2]),
        capacity_(problem.inputs[CachedAttention::kCache].shape[2]),
        pairs_(problem.inputs[CachedAttention::kFrequencies].count()),
        cache_type_(problem.inputs[CachedAttention::kCache].dtype),
        element_bytes_(static_cast<int64_t>(size_of(cache_type_))),
        width_(wide_panel_width(context.simd)),
        most_spans_(std::max<int64_t>(kMostSpans / tokens_, 1)) {
    name = "cached_attention";
    for (size_t i = 0; i < token_strides_.size(); ++i) token_strides_[i] = problem.inputs[i].strides[0];
    ScratchLayout layout;
    layout.add(queries() * head_dim_);
    sums_offset_ = layout.add(most_spans_ * queries() * head_dim_);
    states_offset_ = layout.add(most_spans_ * queries() * int64_t{sizeof(RunningSoftmax) / sizeof(float)});
    scratch_bytes = layout.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    ThreadPool& pool = context_.pool;
    const int64_t position = position_of(arguments);
    const int64_t elements = queries() * head_dim_;
    pool.run(tokens_, pool.workers_for(4 * elements), [&](int64_t token, int) { prepare(arguments, token); });

    const int64_t start = seen_from(position).first / width_ * width_;
    const int64_t keys = position + tokens_ - start;
    const int64_t span_keys = round_up(ceil_div(keys, most_spans_), kPieceKeys);
    const int64_t spans = ceil_div(keys, span_keys);
    const int64_t blocks = ceil_div(tokens_ * group_heads_, kBlockQueries);
    pool.run(groups_ * blocks * spans, pool.workers_for(elements * keys / 2), [&](int64_t task, int) {
      const int64_t span = task % spans;
      attend(arguments, task / spans / blocks, task / spans % blocks * kBlockQueries, span,
             {start + span * span_keys, start + (span + 1) * span_keys});
    });
    pool.run_ranges(queries(), pool.workers_for(elements * spans / 2), [&](int64_t first, int64_t last, int) {
      for (int64_t query = first; query < last; ++query) merge(arguments, query, spans);
    });
  }

 private:
  /// In scratch memory, queries are in the order [groups, tokens, heads of the group].
  int64_t queries() const { return groups_ * tokens_ * group_heads_; }

  int64_t position_of(const Arguments& arguments) const {
    return std::max<int64_t>(std::min(*input<int64_t>(arguments, CachedAttention::kPosition), capacity_ - tokens_), 0);
  }

  Range seen_from(int64_t position) const {
    return {attention_.window > 0 ? std::max<int64_t>(position + 1 - attention_.window, 0) : 0, position + 1};
  }

  /// The panel of cached keys or values that starts at this column, from this row on.
  Panel cached(const Arguments& arguments, CachedAttention::Input which, int64_t group, int64_t row,
               int64_t column) const {
    const bool keys = which == CachedAttention::kKeys;
    const int64_t width = std::min(width_, (keys ? capacity_ : head_dim_) - column);
    const int64_t matrix = (keys ? group : groups_ + group) * capacity_ * head_dim_;
    const int64_t offset = matrix + column * (keys ? head_dim_ : capacity_) + row * width;
    return {arguments.inputs[CachedAttention::kCache].as<std::byte>() + offset * element_bytes_, width};
  }

  float* sums_of(const Arguments& arguments, int64_t span, int64_t query) const {
    return arguments.scratch.as<float>() + sums_offset_ + (span * queries() + query) * head_dim_;
  }

  RunningSoftmax* state_of(const Arguments& arguments, int64_t span, int64_t query) const {
    return reinterpret_cast<RunningSoftmax*>(arguments.scratch.as<float>() + states_offset_) + span * queries() + query;
  }

  void rotate(const float* head, const float* gain, const Rotation& rotation, float* __restrict to) const {
    if (gain) {
      context_.simd.norm({.centre = false, .epsilon = attention_.epsilon}, head, gain, nullptr, to, head_dim_);
    } else {
      std::copy_n(head, head_dim_, to);
    }
    const auto turn = [&](size_t pair, float& a, float& b) {
      const float turned = a * rotation.cosines[pair] - b * rotation.sines[pair];
      b = b * rotation.cosines[pair] + a * rotation.sines[pair];
      a = turned;
    };
    const auto pairs = static_cast<size_t>(pairs_);
    if (attention_.interleaved) {
      for (size_t i = 0; i < pairs; ++i) turn(i, to[2 * i], to[2 * i + 1]);
    } else {
      for (size_t i = 0; i < pairs; ++i) turn(i, to[i], to[pairs + i]);
    }
  }

  void prepare(const Arguments& arguments, int64_t token) const {
    const Routines& simd = context_.simd;
    const int64_t position = position_of(arguments) + token;
    const auto* frequencies = input<float>(arguments, CachedAttention::kFrequencies);
    Rotation rotation;
    for (size_t i = 0; i < static_cast<size_t>(pairs_); ++i) {
      const float angle = static_cast<float>(position) * frequencies[i];
      rotation.cosines[i] = std::cos(angle) * attention_.magnitude;
      rotation.sines[i] = std::sin(angle) * attention_.magnitude;
    }
    const auto head_of = [&](CachedAttention::Input which, int64_t head) {
      return input<float>(arguments, which) + token * token_strides_[which] + head * head_dim_;
    };
    const int64_t lane = position % width_;
    for (int64_t group = 0; group < groups_; ++group) {
      float* queries = arguments.scratch.as<float>() + (group * tokens_ + token) * group_heads_ * head_dim_;
      for (int64_t head = 0; head < group_heads_; ++head) {
        rotate(head_of(CachedAttention::kQueries, group * group_heads_ + head),
               input<float>(arguments, CachedAttention::kQueryGain), rotation, queries + head * head_dim_);
      }
      simd.scale(queries, attention_.scale, group_heads_ * head_dim_);

      std::array<float, kLongestHead> key, narrowed;
      rotate(head_of(CachedAttention::kKeys, group), input<float>(arguments, CachedAttention::kKeyGain), rotation,
             key.data());
      convert(simd, narrowed.data(), cache_type_, key.data(), DType::F32, head_dim_);
      const Panel keys = cached(arguments, CachedAttention::kKeys, group, 0, position - lane);
      copy_block({keys.data + lane * element_bytes_, 0, keys.width}, {narrowed.data(), 0, 1}, 1, head_dim_,
                 size_of(cache_type_));
      for (int64_t column = 0; column < head_dim_; column += width_) {
        const Panel values = cached(arguments, CachedAttention::kValues, group, position, column);
        convert(simd, values.data, cache_type_, head_of(CachedAttention::kValues, group) + column, DType::F32,
                values.width);
      }
    }
  }

  void attend(const Arguments& arguments, int64_t group, int64_t first, int64_t span, Range keys) const {
    const Routines& simd = context_.simd;
    const int64_t rows = std::min(kBlockQueries, tokens_ * group_heads_ - first);
    const int64_t query = group * tokens_ * group_heads_ + first;
    const int64_t position = position_of(arguments);
    const auto seen_by = [&](int64_t row) { return seen_from(position + (first + row) / group_heads_); };
    const float* queries = arguments.scratch.as<float>() + query * head_dim_;
    float* sums = sums_of(arguments, span, query);
    RunningSoftmax* states = state_of(arguments, span, query);
    std::fill_n(sums, rows * head_dim_, 0.0F);
    std::fill_n(states, rows, RunningSoftmax{-kInfinity, 0});

    // Scores are made for whole panels, but only those of cached tokens are read.
    alignas(64) std::array<float, kBlockQueries * kPieceKeys> scores;
    keys = {std::max(keys.first, seen_by(0).first), std::min(keys.last, seen_by(rows - 1).last)};
    if (keys.first >= keys.last) return;
    for (int64_t start = keys.first / width_ * width_; start < keys.last; start += kPieceKeys) {
      const Range piece{std::max(start, keys.first), std::min(start + kPieceKeys, keys.last)};
      for (int64_t column = start; column < piece.last; column += width_) {
        const Panel panel = cached(arguments, CachedAttention::kKeys, group, 0, column);
        multiply(simd, cache_type_,
                 {queries, head_dim_, panel.data, panel.width, rows, head_dim_, scores.data() + (column - start),
                  kPieceKeys, false});
      }
      float* weights = scores.data() + (piece.first - start);
      const int64_t count = piece.last - piece.first;
      for (int64_t row = 0; row < rows; ++row) {
        const Range seen = seen_by(row);
        const float shrink =
            weigh(states[row], weights + row * kPieceKeys, count, {seen.first - piece.first, seen.last - piece.first});
        if (shrink != 1) simd.scale(sums + row * head_dim_, shrink, head_dim_);
      }
      for (int64_t column = 0; column < head_dim_; column += width_) {
        const Panel panel = cached(arguments, CachedAttention::kValues, group, piece.first, column);
        multiply(simd, cache_type_,
                 {weights, kPieceKeys, panel.data, panel.width, rows, count, sums + column, head_dim_, true});
      }
    }
  }

  /// Turns one query's scores for a piece into weights. Gives the factor by which the earlier ones shrink.
  float weigh(RunningSoftmax& state, float* scores, int64_t count, Range seen) const {
    const int64_t first = std::clamp<int64_t>(seen.first, 0, count);
    const int64_t last = std::clamp<int64_t>(seen.last, first, count);
    std::fill(scores, scores + first, 0.0F);
    std::fill(scores + last, scores + count, 0.0F);
    return context_.simd.softmax_piece(state, scores + first, nullptr, last - first);
  }

  void merge(const Arguments& arguments, int64_t query, int64_t spans) const {
    float peak = -kInfinity;
    for (int64_t span = 0; span < spans; ++span) peak = std::max(peak, state_of(arguments, span, query)->peak);
    const int64_t group = query / group_heads_ / tokens_;
    const int64_t token = query / group_heads_ % tokens_;
    float* y =
        arguments.result.as<float>() + ((token * groups_ + group) * group_heads_ + query % group_heads_) * head_dim_;
    std::fill_n(y, head_dim_, 0.0F);
    float total = 0;
    for (int64_t span = 0; span < spans; ++span) {
      const RunningSoftmax state = *state_of(arguments, span, query);
      const float share = std::exp(state.peak - peak);
      const float* sums = sums_of(arguments, span, query);
      for (int64_t i = 0; i < head_dim_; ++i) y[i] += share * sums[i];
      total += share * state.sum;
    }
    context_.simd.scale(y, 1 / total, head_dim_);
  }

  Context context_;
  CachedAttention attention_;
  int64_t tokens_, groups_, group_heads_, head_dim_, capacity_, pairs_;
  DType cache_type_;
  int64_t element_bytes_, width_, most_spans_;
  std::array<int64_t, 3> token_strides_{};
  int64_t sums_offset_ = 0, states_offset_ = 0;
};

}  // namespace

Selection select(Context context, const Problem& problem, const CachedAttention& attention) {
  if (problem.result.shape[2] > int64_t{kLongestHead}) return {nullptr, "a head has at most 256 elements"};
  return {std::make_unique<CachedAttentionKernel>(context, problem, attention)};
}

}  // namespace hotgraph::cpu
