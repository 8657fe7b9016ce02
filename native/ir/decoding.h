#pragma once

#include <array>
#include <cstdint>

#include "base/quant.h"

// The heavy ops of a language model, under the conventions of ir/ops.h. Activations are float32. An input marked *
// is state: the op changes it in place. Positions are device data, so one plan serves them all.

namespace hotgraph::op {

enum class Activation : uint8_t;

/// (table, int64 ids [T]) gives those rows of a constant matrix in `format`, as float32 [T, K]. Ids are checked as in
/// Gather. Kernels see dense ids and a dense result.
struct Lookup {
  Quant format = Quant::None;
};

/// (x [T, K], gain? [K], bias? [N], residual? [T, N], one to three constant matrices of K columns) gives [T, N].
///
/// The weights stay as they are stored, each in its own format. With a gain, x first passes through RMSNorm. The
/// products x w' lie side by side, and the bias is added. With a gate, which is Silu or GeluTanh, there are two
/// matrices of N rows and no bias, and the result is gate(first product) * second product. The residual is added last.
///
/// x may be rounded to 8 bits in blocks of 32 for a block format, and for many rows both sides may be rounded to 16-bit
/// floats. Sums and the norm's statistics are float32. Kernels see dense tensors.
struct Linear {
  static constexpr size_t kMaxParts = 3;
  enum Input : uint8_t { kData, kGain, kBias, kResidual, kFirstPart };

  std::array<Quant, kMaxParts> formats{};
  float epsilon = 0;
  Activation gate{};
};

/// (q [T, H, D], k [T, G, D], v [T, G, D], cache* [2, G, capacity, D], int64 position [1], frequencies [R / 2],
/// q_gain? [D], k_gain? [D]) gives [T, H, D]. Row t is the token at position + t, which is below the capacity.
///
/// With gains, each head of q and of k passes through RMSNorm. Then the first R elements of each are rotated in pairs
/// by the float32 angle (position + t) * frequencies[i], and multiplied by `magnitude`. Pair i is elements i and
/// i + R / 2, or with `interleaved`, 2i and 2i + 1. k and v are written to cache[0] and cache[1]. Each query attends to
/// the cached tokens up to its own, or with a window to the last `window` of them, its own included. Head h reads group
/// h / (H / G).
///
/// The cache is float16, bfloat16 or float32. Its other entries hold any bits, and the order of its elements is the
/// back end's own. D is a multiple of 8, up to 256. Kernels see q, k and v dense but for the stride between tokens, and
/// all else dense.
///
/// Only the host lowers the position, and only a step after those that wrote the cache raises it. So a kernel that
/// finds it unchanged may use what it read early of the cache below it.
struct CachedAttention {
  enum Input : uint8_t { kQueries, kKeys, kValues, kCache, kPosition, kFrequencies, kQueryGain, kKeyGain };

  float scale = 1;
  int64_t window = 0;
  float magnitude = 1;
  bool interleaved = false;
  float epsilon = 0;
};

/// The bytes of Sample's second input.
struct SampleSettings {
  uint64_t seed = 0;
  float temperature = 0;
  int32_t top_k = 0;  ///< 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  int32_t unused = 0;
};

/// (logits [V], uint8 settings, int64 tokens* [capacity + 1], int64 position* [1]) gives the next token as int64 [1].
/// It adds `advance` to the position, and writes the token to tokens[position].
///
/// In this order: the logit of each distinct token before that place is divided by the penalty if it is positive, and
/// otherwise multiplied. Temperature 0 then takes the first largest. Otherwise logits are divided by the temperature;
/// top_k keeps those no smaller than the k-th largest; top_p keeps the fewest of the largest, with their ties, whose
/// probabilities among those left sum to top_p or more; and min_p keeps those at least min_p times as likely as the
/// best. One is drawn, by a number that depends only on the seed and the new position. NaN counts as -inf, and the
/// token is always in range. Kernels see dense tensors.
struct Sample {
  enum Input : uint8_t { kLogits, kSettings, kTokens, kPosition };
  int64_t advance = 1;
};

}  // namespace hotgraph::op
