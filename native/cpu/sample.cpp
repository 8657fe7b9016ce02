// Sample, on one thread. Nothing is sorted: top_k and top_p each find the least logit that they keep, a few bits at a
// time, from histograms. The tokens that are left stay in the order of their ids.

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "cpu/kernels.h"
#include "cpu/simd/decoding.h"

namespace hotgraph::cpu {
namespace {

using op::Sample;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// An integer with the same order as the floats, in which the two zeros are one.
uint32_t rank_of(float logit) {
  const auto bits = std::bit_cast<uint32_t>(logit + 0.0F);
  return bits ^ (bits >> 31 != 0 ? ~0U : 1U << 31);
}

/// In [0, 1), from two rounds of SplitMix64's mixing.
double uniform(uint64_t seed, int64_t position) {
  const auto mixed = [](uint64_t x) {
    x += 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  };
  return static_cast<double>(mixed(mixed(seed) + static_cast<uint64_t>(position)) >> 11) * 0x1p-53;
}

/// The tokens that can still be drawn. There is always one.
struct Candidates {
  float* logits;
  float* weights;
  int32_t* ids;
  int64_t count;

  template <class Keep>
  void keep_if(const Keep& keep) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (!keep(i)) continue;
      logits[kept] = logits[i];
      weights[kept] = weights[i];
      ids[kept++] = ids[i];
    }
    count = kept;
  }

  /// Keeps the fewest of the largest logits, with their ties, whose weights sum to `wanted` or more.
  void keep_largest(double wanted) {
    constexpr int kDigitBits = 11;
    constexpr uint32_t kDigits = 1U << kDigitBits;
    uint64_t least = 0;
    for (int shift = 2 * kDigitBits; shift >= 0; shift -= kDigitBits) {
      std::array<double, kDigits> histogram{};
      for (int64_t i = 0; i < count; ++i) {
        const uint64_t digit = (rank_of(logits[i]) - least) >> shift;
        if (digit < kDigits) histogram[digit] += weights[i];
      }
      uint64_t digit = kDigits - 1;
      for (; digit > 0 && (histogram[digit] == 0 || histogram[digit] < wanted); --digit) wanted -= histogram[digit];
      least += digit << shift;
      keep_if([&](int64_t i) { return rank_of(logits[i]) >= least; });
    }
  }

  double total_weight() const { return std::accumulate(weights, weights + count, 0.0); }

  int64_t draw(double fraction) const {
    double left = fraction * total_weight();
    int64_t chosen = 0;
    for (int64_t i = 0; i < count && left >= 0; ++i) {
      if (weights[i] > 0) chosen = i;
      left -= weights[i];
    }
    return ids[chosen];
  }
};

void penalise(const float* logits, std::span<const int64_t> earlier, float penalty, Candidates& all) {
  const auto cleaned = [](float logit) { return std::isnan(logit) ? -kInfinity : logit; };
  std::transform(logits, logits + all.count, all.logits, cleaned);
  if (penalty == 1) return;
  for (const int64_t id : earlier) {
    if (id >= 0 && id < all.count)
      all.logits[id] = cleaned(logits[id] > 0 ? logits[id] / penalty : logits[id] * penalty);
  }
}

int64_t choose(const Routines& simd, Candidates left, const op::SampleSettings& settings, int64_t position) {
  const float peak = simd.decoding().peak(left.logits, left.count, -kInfinity);
  if (!(settings.temperature > 0) || std::isinf(peak)) {
    return std::find(left.logits, left.logits + left.count, peak) - left.logits;
  }
  std::iota(left.ids, left.ids + left.count, 0);
  if (settings.top_k > 0 && settings.top_k < left.count) {
    std::fill_n(left.weights, left.count, 1.0F);
    left.keep_largest(settings.top_k);
  }
  const float temperature = std::min(settings.temperature, std::numeric_limits<float>::max());
  std::transform(left.logits, left.logits + left.count, left.weights,
                 [=](float logit) { return (logit - peak) / temperature; });
  RunningSoftmax state{0, 0};
  simd.softmax_piece(state, left.weights, nullptr, left.count);  // The best now weighs 1.
  if (settings.top_p < 1) left.keep_largest(settings.top_p * left.total_weight());
  if (settings.min_p > 0) left.keep_if([&](int64_t i) { return left.weights[i] >= std::min(settings.min_p, 1.0F); });
  return left.draw(uniform(settings.seed, position));
}

}  // namespace

Selection select(Context context, const Problem& problem, const Sample& sample) {
  const int64_t vocabulary = problem.inputs[Sample::kLogits].count();
  const int64_t capacity = problem.inputs[Sample::kTokens].count() - 1;
  ScratchLayout layout;
  layout.add(vocabulary);
  const int64_t weights_offset = layout.add(vocabulary);
  const int64_t ids_offset = layout.add(vocabulary);
  const auto body = [=](Stream&, const Arguments& arguments) {
    op::SampleSettings settings;
    std::memcpy(&settings, input<std::byte>(arguments, Sample::kSettings), sizeof settings);
    auto* tokens = arguments.inputs[Sample::kTokens].as<int64_t>();
    int64_t& position = *arguments.inputs[Sample::kPosition].as<int64_t>();
    position += sample.advance;
    const int64_t place = std::clamp<int64_t>(position, 0, capacity);

    auto* scratch = arguments.scratch.as<float>();
    Candidates all{scratch, scratch + weights_offset, reinterpret_cast<int32_t*>(scratch + ids_offset), vocabulary};
    penalise(input<float>(arguments, Sample::kLogits), {tokens, tokens + place}, settings.repetition_penalty, all);
    *arguments.result.as<int64_t>() = tokens[place] = choose(context.simd, all, settings, position);
  };
  return kernel_of("sample", body, layout.bytes());
}

}  // namespace hotgraph::cpu
