#pragma once

#include <variant>
#include <vector>

#include "llm/checkpoint.h"

namespace hotgraph::llm {

/// Divides each frequency by a factor of its own: LongRoPE, and Llama 3 as GGUF stores it.
struct FactorScaling {
  std::vector<float> short_factors, long_factors;
  int64_t original_context = 0;  ///< A longer context takes the long factors.
};

/// Leaves the waves that are short against the original context, slows the long ones, and blends those between.
struct Llama3Scaling {
  double factor, low_frequency_factor, high_frequency_factor;
  int64_t original_context;
};

/// The same idea, with the blend linear in the pair's index, between the pairs that turn so often in that context.
struct YarnScaling {
  double factor, fast_turns, slow_turns;
  int64_t original_context;
  bool truncate;
};

/// Rotary position embedding as a file states it.
struct Rope {
  int64_t size = 0;  ///< How many elements of a head are rotated.
  double base = 0;
  double linear_factor = 1;
  double magnitude = 1;
  bool interleaved = false;
  std::variant<std::monostate, FactorScaling, Llama3Scaling, YarnScaling> scaling;
};

/// What the papers give for `magnitude`.
double yarn_magnitude(double factor, double weight = 1);
double longrope_magnitude(double factor, int64_t original_context);

/// Rounds to float32 at the steps where transformers does, since a long context multiplies any difference.
Rotation make_rotation(const Rope& rope, int64_t context);

}  // namespace hotgraph::llm
