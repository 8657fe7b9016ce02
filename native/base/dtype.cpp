#include "base/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace hotgraph {
namespace {

struct Row {
  std::string_view name;
  size_t size;
};
constexpr std::array<Row, 13> kTypes{{{"bool", 1},
                                      {"uint8", 1},
                                      {"int8", 1},
                                      {"uint16", 2},
                                      {"int16", 2},
                                      {"uint32", 4},
                                      {"int32", 4},
                                      {"uint64", 8},
                                      {"int64", 8},
                                      {"float16", 2},
                                      {"bfloat16", 2},
                                      {"float32", 4},
                                      {"float64", 8}}};
static_assert(kTypes.size() == static_cast<size_t>(DType::F64) + 1);

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

/// A choice made with masks, which leaves the conversions free of branches so that their loops vectorize.
inline uint32_t choose(bool condition, uint32_t yes, uint32_t no) {
  const uint32_t mask = -static_cast<uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

inline float widen_f16(uint16_t half) {
  const uint32_t magnitude = half & 0x7fffU;
  const uint32_t normal = (magnitude << 13) + choose(magnitude >= 0x7c00, 224U << 23, 112U << 23);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>(choose(magnitude < 0x400, subnormal, normal) | (half & 0x8000U) << 16);
}

inline uint16_t narrow_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const auto magnitude = static_cast<int32_t>(bits & 0x7fffffffU);
  const uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats near 0.5 lie 2^-24 apart, as subnormal halves do, so the addition does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  const uint32_t finite = choose(magnitude < 113 << 23, subnormal, normal);
  const uint32_t special = choose(magnitude > 0x7f800000, 0x7e00, 0x7c00);
  return static_cast<uint16_t>(choose(magnitude >= 143 << 23, special, finite) | (bits >> 16 & 0x8000));
}

inline float widen_bf16(uint16_t half) { return std::bit_cast<float>(uint32_t{half} << 16); }

inline uint16_t narrow_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool nan = static_cast<int32_t>(bits & 0x7fffffffU) > 0x7f800000;
  return static_cast<uint16_t>(choose(nan, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

template <class To, class From, To (*kConvert)(From)>
void convert_run(void* destination, const void* source, int64_t count) {
  constexpr int64_t kBlock = 64;
  std::array<From, kBlock> in{};
  std::array<To, kBlock> out{};
  for (int64_t done = 0; done < count; done += kBlock) {
    const auto now = static_cast<size_t>(std::min(kBlock, count - done));
    std::memcpy(in.data(), static_cast<const From*>(source) + done, now * sizeof(From));
    for (size_t i = 0; i < kBlock; ++i) out[i] = kConvert(in[i]);
    std::memcpy(static_cast<To*>(destination) + done, out.data(), now * sizeof(To));
  }
}

#if defined(__x86_64__)
bool has_f16c() {
  static const bool found = [] {
    __builtin_cpu_init();
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __builtin_cpu_supports("avx") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  }();
  return found;
}

/// Converts the whole vectors, to the bits that narrow_f16 gives, and says how many elements those hold.
[[gnu::target("avx,f16c")]] int64_t narrow_with_f16c(void* destination, const void* source, int64_t count) {
  constexpr int64_t kWidth = 8;
  const __m128i magnitude = _mm_set1_epi16(0x7fff), infinity = _mm_set1_epi16(0x7c00), payload = _mm_set1_epi16(0x1ff);
  int64_t done = 0;
  for (; done + kWidth <= count; done += kWidth) {
    const __m128i halves =
        _mm256_cvtps_ph(_mm256_loadu_ps(static_cast<const float*>(source) + done), _MM_FROUND_TO_NEAREST_INT);
    const __m128i is_nan = _mm_cmpgt_epi16(_mm_and_si128(halves, magnitude), infinity);
    write(static_cast<uint16_t*>(destination) + done, _mm_andnot_si128(_mm_and_si128(is_nan, payload), halves));
  }
  return done;
}
#endif

void narrow_to_f16(void* destination, const void* source, int64_t count) {
#if defined(__x86_64__)
  const int64_t done = has_f16c() ? narrow_with_f16c(destination, source, count) : 0;
#else
  const int64_t done = 0;
#endif
  convert_run<uint16_t, float, narrow_f16>(static_cast<uint16_t*>(destination) + done,
                                           static_cast<const float*>(source) + done, count - done);
}

}  // namespace

std::string_view name_of(DType dtype) { return kTypes.at(static_cast<size_t>(dtype)).name; }
size_t size_of(DType dtype) { return kTypes.at(static_cast<size_t>(dtype)).size; }

float f16_to_float(uint16_t bits) { return widen_f16(bits); }
float bf16_to_float(uint16_t bits) { return widen_bf16(bits); }
uint16_t float_to_f16(float value) { return narrow_f16(value); }
uint16_t float_to_bf16(float value) { return narrow_bf16(value); }

void convert_floats(void* destination, DType to, const void* source, DType from, int64_t count) {
  if (from == DType::F32 && to == DType::F16) {
    narrow_to_f16(destination, source, count);
  } else if (from == DType::F32 && to == DType::BF16) {
    convert_run<uint16_t, float, narrow_bf16>(destination, source, count);
  } else if (from == DType::F16 && to == DType::F32) {
    convert_run<float, uint16_t, widen_f16>(destination, source, count);
  } else if (from == DType::BF16 && to == DType::F32) {
    convert_run<float, uint16_t, widen_bf16>(destination, source, count);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      store_scalar(static_cast<std::byte*>(destination) + i * size_of(to), to,
                   load_scalar(static_cast<const std::byte*>(source) + i * size_of(from), from));
    }
  }
}

Scalar real_scalar(double value) {
  using Limits = std::numeric_limits<int64_t>;
  if (std::isnan(value)) return {value, 0};
  if (std::abs(value) >= 0x1p63) return {value, value > 0 ? Limits::max() : Limits::min()};
  return {value, static_cast<int64_t>(value)};
}

Scalar load_scalar(const void* address, DType dtype) {
  switch (dtype) {
    case DType::Bool: return integer_scalar(read<uint8_t>(address) != 0 ? 1 : 0);
    case DType::U8: return integer_scalar(read<uint8_t>(address));
    case DType::I8: return integer_scalar(read<int8_t>(address));
    case DType::U16: return integer_scalar(read<uint16_t>(address));
    case DType::I16: return integer_scalar(read<int16_t>(address));
    case DType::U32: return integer_scalar(read<uint32_t>(address));
    case DType::I32: return integer_scalar(read<int32_t>(address));
    case DType::U64: return {static_cast<double>(read<uint64_t>(address)), read<int64_t>(address)};
    case DType::I64: return integer_scalar(read<int64_t>(address));
    case DType::F16: return real_scalar(widen_f16(read<uint16_t>(address)));
    case DType::BF16: return real_scalar(widen_bf16(read<uint16_t>(address)));
    case DType::F32: return real_scalar(read<float>(address));
    case DType::F64: return real_scalar(read<double>(address));
  }
  return {};
}

void store_scalar(void* address, DType dtype, Scalar value) {
  switch (dtype) {
    case DType::Bool: write<uint8_t>(address, value.integer != 0 || value.real != 0 ? 1 : 0); break;
    case DType::U8:
    case DType::I8: write(address, static_cast<uint8_t>(value.integer)); break;
    case DType::U16:
    case DType::I16: write(address, static_cast<uint16_t>(value.integer)); break;
    case DType::U32:
    case DType::I32: write(address, static_cast<uint32_t>(value.integer)); break;
    case DType::U64:
    case DType::I64: write(address, value.integer); break;
    case DType::F16: write(address, narrow_f16(static_cast<float>(value.real))); break;
    case DType::BF16: write(address, narrow_bf16(static_cast<float>(value.real))); break;
    case DType::F32: write(address, static_cast<float>(value.real)); break;
    case DType::F64: write(address, value.real); break;
  }
}

}  // namespace hotgraph
