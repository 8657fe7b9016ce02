#pragma once

#include "common/args.h"

// The attributes of ops that kernels read as the host holds them.

// The block formats in the order of base/quant.h: enumerator, and the elements and bytes of a block.
#define HOTGRAPH_METAL_FORMATS(X) \
  X(Q4_0, 32, 18)                 \
  X(Q4_1, 32, 20)                 \
  X(Q5_0, 32, 22)                 \
  X(Q5_1, 32, 24)                 \
  X(Q8_0, 32, 34)                 \
  X(Q2_K, 256, 84)                \
  X(Q3_K, 256, 110)               \
  X(Q4_K, 256, 144)               \
  X(Q5_K, 256, 176)               \
  X(Q6_K, 256, 210)               \
  X(IQ4_NL, 32, 18)               \
  X(IQ4_XS, 256, 136)

// Gives kernels an enum of the host's, whose header MSL cannot include. On the host it is an alias, and does not
// compile unless these are the host's enumerators, in their order.
#ifdef __METAL_VERSION__
#define HOTGRAPH_HOST_ENUM(Name, Host, ...) enum class Name : uint8_t { __VA_ARGS__ }
#else
#include "ir/ops.h"
#define HOTGRAPH_HOST_ENUM(Name, Host, ...)                         \
  using Name = Host;                                                \
  static_assert([] {                                                \
    using enum Host;                                                \
    int position = 0;                                               \
    for (const auto enumerator : {__VA_ARGS__}) {                   \
      if (static_cast<int>(enumerator) != position++) return false; \
    }                                                               \
    return true;                                                    \
  }())
#endif

namespace hotgraph {

namespace op {
HOTGRAPH_HOST_ENUM(Activation, op::Activation, None, Relu, Clamp, Gelu, GeluTanh, Silu, Sigmoid, Tanh, HardSwish,
                   LeakyRelu);
}  // namespace op
HOTGRAPH_HOST_ENUM(RegionKind, op::RegionPool::Kind, Average, LargestTerm, Max);
HOTGRAPH_HOST_ENUM(ScatterKind, op::Scatter::Kind, Replace, Add, Mul, Max, Min);
HOTGRAPH_HOST_ENUM(SquashKind, op::Squash::Kind, Sigmoid, Tanh, Relu, Affine, LeakyRelu, ThresholdedRelu, ScaledTanh,
                   HardSigmoid, Elu, Softsign, Softplus);

#ifdef __METAL_VERSION__

#define X(name, elements, bytes) name,
enum class Quant : uint8_t { None, HOTGRAPH_METAL_FORMATS(X) };
#undef X

namespace op {

struct Epilogue {
  float scale;
  Activation activation;
  float low, high;
  bool residual_last;
};

struct SampleSettings {
  uint64_t seed;
  float temperature;
  int32_t top_k;
  float top_p, min_p, repetition_penalty;
  int32_t unused;
};

}  // namespace op

#endif

static_assert(sizeof(op::Epilogue) == 20 && sizeof(op::SampleSettings) == 32,
              "the host and the kernels must agree on these");

}  // namespace hotgraph
