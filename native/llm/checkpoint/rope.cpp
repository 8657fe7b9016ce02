#include "llm/checkpoint/rope.h"

#include <cmath>
#include <numbers>

#include "base/overloaded.h"
#include "base/text.h"

namespace hotgraph::llm {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

float narrow(double value) { return static_cast<float>(value); }

float llama3_frequency(const Llama3Scaling& scaling, float frequency) {
  const auto& [factor, low, high, original_context] = scaling;
  const auto context = static_cast<double>(original_context);
  const float wavelength = 1 / frequency * narrow(kTurn);
  if (wavelength > narrow(context / low)) return frequency / narrow(factor);
  if (wavelength < narrow(context / high)) return frequency;
  const float kept = (1 / wavelength * narrow(context) - narrow(low)) / narrow(high - low);
  return (1 - kept) * frequency / narrow(factor) + kept * frequency;
}

float yarn_frequency(const YarnScaling& scaling, const Rope& rope, int64_t pair, float period) {
  const auto size = static_cast<double>(rope.size);
  const auto pair_with = [&](double turns) {
    return size * std::log(static_cast<double>(scaling.original_context) / (turns * kTurn)) / (2 * std::log(rope.base));
  };
  const double fast = pair_with(scaling.fast_turns), slow = pair_with(scaling.slow_turns);
  const double first = std::max(scaling.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(scaling.truncate ? std::ceil(slow) : slow, size - 1);
  const float ramp = (static_cast<float>(pair) - narrow(first)) / narrow(first == last ? 0.001 : last - first);
  const float kept = 1 - std::clamp(ramp, 0.0F, 1.0F);
  return 1 / (narrow(scaling.factor) * period) * (1 - kept) + 1 / period * kept;
}

float frequency_of(const Rope& rope, int64_t pair, int64_t context) {
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rope.size);
  // Tokens for each radian.
  const float period = narrow(std::pow(double{narrow(rope.base)}, double{exponent}));
  const Overloaded scaled{
      [&](std::monostate) { return 1 / period; },
      [&](const FactorScaling& scaling) {
        const auto& factors = context > scaling.original_context ? scaling.long_factors : scaling.short_factors;
        return 1 / (factors.at(pair) * period);
      },
      [&](const Llama3Scaling& scaling) { return llama3_frequency(scaling, 1 / period); },
      [&](const YarnScaling& scaling) { return yarn_frequency(scaling, rope, pair, period); },
  };
  return std::visit(scaled, rope.scaling) / narrow(rope.linear_factor);
}

}  // namespace

double yarn_magnitude(double factor, double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; }

double longrope_magnitude(double factor, int64_t original_context) {
  return factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(static_cast<double>(original_context)));
}

Rotation make_rotation(const Rope& rope, int64_t context) {
  const HostTensor frequencies = HostTensor::allocate({DType::F32, {rope.size / 2}});
  for (int64_t pair = 0; pair < rope.size / 2; ++pair) {
    const float frequency = frequencies.as<float>()[pair] = frequency_of(rope, pair, context);
    if (!std::isfinite(frequency)) fail<ModelError>("the RoPE settings give the frequency ", frequency);
  }
  const float magnitude = narrow(rope.magnitude);
  if (!std::isfinite(magnitude)) fail<ModelError>("the RoPE settings give the attention factor ", magnitude);
  return {Constant::weight(frequencies, [frequencies] { return HostTensor(frequencies); }), magnitude,
          rope.interleaved};
}

}  // namespace hotgraph::llm
