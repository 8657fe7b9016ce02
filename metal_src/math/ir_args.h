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

#ifdef __METAL_VERSION__

namespace hotgraph {

#define X(name, elements, bytes) name,
enum class Quant : uint8_t { None, HOTGRAPH_METAL_FORMATS(X) };
#undef X

namespace op {

enum class Activation : uint8_t { None, Relu, Clamp, Gelu, GeluTanh, Silu, Sigmoid, Tanh, HardSwish, LeakyRelu };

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
}  // namespace hotgraph

#else

#include "ir/ops.h"

#endif

static_assert(sizeof(hotgraph::op::Epilogue) == 20 && sizeof(hotgraph::op::SampleSettings) == 32,
              "the host and the kernels must agree on these");
