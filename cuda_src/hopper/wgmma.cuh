#pragma once

#include <cstdint>

#include "hopper/gemm.h"

// A warpgroup's products, which run beside its threads until they wait for them. A product has 64 rows and takes 32
// bytes of each. Warp w has rows 16w on, and its lane l holds rows l / 4 and l / 4 + 8: sums 4j to 4j + 3 are columns
// 8j + 2 * (l % 4) and the next, of the first row and then of the second.

namespace hotgraph::cuda {

inline constexpr int kProductRows = 64;
inline constexpr int kProductBytes = 32;

/// Where TMA's swizzle puts a row's nth chunk.
__device__ __forceinline__ int swizzled_chunk(uint32_t row, uint32_t nth) {
  return row * kSwizzleBytes + (nth ^ row % 8) * kChunkBytes;
}

/// The reverse of load_matrices().
__device__ __forceinline__ void store_matrices(uint32_t row, const uint32_t (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

__device__ __forceinline__ uint4 load_chunk(uint32_t address) {
  uint4 bits;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "r"(address)
               : "memory");
  return bits;
}

/// Describes swizzled rows in shared memory. Where they are read across, `panel_bytes` leads to the next 64 columns.
__device__ __forceinline__ uint64_t describe_rows(uint32_t address, uint32_t panel_bytes = 16) {
  constexpr uint64_t kSwizzled = uint64_t{1} << 62;
  constexpr uint64_t kEightRows = uint64_t{8 * kSwizzleBytes / 16} << 32;
  return kSwizzled | kEightRows | (panel_bytes / 16) << 16 | (address & 0x3FFFF) / 16;
}
__device__ __forceinline__ uint64_t advanced(uint64_t description, uint32_t bytes) {
  return (description & ~uint64_t{UINT32_MAX}) | (static_cast<uint32_t>(description) + bytes / 16);
}

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits until at most this many committed groups are still running.
template <int kPending>
__device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving a use of these sums across the fence or the wait next to this.
template <int N>
__device__ __forceinline__ void pin(float (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int N>
__device__ __forceinline__ void pin(uint32_t (&fragments)[N][4]) {
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) asm volatile("" : "+r"(fragments[i / 4][i % 4])::"memory");
}

#define HOTGRAPH_NAMES_32                                                  \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define HOTGRAPH_NAMES_40 HOTGRAPH_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define HOTGRAPH_NAMES_48 HOTGRAPH_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define HOTGRAPH_NAMES_64 \
  HOTGRAPH_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define HOTGRAPH_NAMES_96                                                            \
  HOTGRAPH_NAMES_64                                                                  \
  ", "                                                                               \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define HOTGRAPH_NAMES_128                                                                       \
  HOTGRAPH_NAMES_96                                                                              \
  ", "                                                                                           \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define HOTGRAPH_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define HOTGRAPH_SUMS_16(i) \
  HOTGRAPH_SUMS_4(i), HOTGRAPH_SUMS_4((i) + 4), HOTGRAPH_SUMS_4((i) + 8), HOTGRAPH_SUMS_4((i) + 12)
#define HOTGRAPH_SUMS_32(i) HOTGRAPH_SUMS_16(i), HOTGRAPH_SUMS_16((i) + 16)
#define HOTGRAPH_SUMS_40(i) HOTGRAPH_SUMS_32(i), HOTGRAPH_SUMS_4((i) + 32), HOTGRAPH_SUMS_4((i) + 36)
#define HOTGRAPH_SUMS_48(i) HOTGRAPH_SUMS_32(i), HOTGRAPH_SUMS_16((i) + 32)
#define HOTGRAPH_SUMS_64(i) HOTGRAPH_SUMS_32(i), HOTGRAPH_SUMS_32((i) + 32)
#define HOTGRAPH_SUMS_96(i) HOTGRAPH_SUMS_64(i), HOTGRAPH_SUMS_32((i) + 64)
#define HOTGRAPH_SUMS_128(i) HOTGRAPH_SUMS_64(i), HOTGRAPH_SUMS_64((i) + 64)
#define HOTGRAPH_WGMMA(count, shape, operands, adds, options, ...)                                        \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0; wgmma.mma_async.sync.aligned.m64" shape \
               " {" HOTGRAPH_NAMES_##count "}, " operands ", adds, 1, 1" options "; }"                    \
               : HOTGRAPH_SUMS_##count(0)                                                                 \
               : __VA_ARGS__)

/// sums [64, 2N] = a b', added to what they hold if `adds`.
template <Element kElement, int N>
__device__ __forceinline__ void multiply(float (&sums)[N], uint64_t a, uint64_t b, int adds) {
#define HOTGRAPH_SIZES(kind, options)                                                                            \
  if constexpr (N == 32) HOTGRAPH_WGMMA(32, "n64" kind, "%32, %33", "%34", options, "l"(a), "l"(b), "r"(adds));  \
  if constexpr (N == 64) HOTGRAPH_WGMMA(64, "n128" kind, "%64, %65", "%66", options, "l"(a), "l"(b), "r"(adds)); \
  if constexpr (N == 96) HOTGRAPH_WGMMA(96, "n192" kind, "%96, %97", "%98", options, "l"(a), "l"(b), "r"(adds)); \
  if constexpr (N == 128) HOTGRAPH_WGMMA(128, "n256" kind, "%128, %129", "%130", options, "l"(a), "l"(b), "r"(adds))
  if constexpr (kElement == Element::F16) {
    HOTGRAPH_SIZES("k16.f32.f16.f16", ", 0, 0");
  } else if constexpr (kElement == Element::BF16) {
    HOTGRAPH_SIZES("k16.f32.bf16.bf16", ", 0, 0");
  } else {
    HOTGRAPH_SIZES("k32.f32.e4m3.e4m3", "");
  }
#undef HOTGRAPH_SIZES
}

/// As multiply(), for an a in registers, in pairs that lie as eight sums do. With kAcross, b is not transposed: it has
/// 16 rows.
template <Element kElement, bool kAcross = false, int N>
__device__ __forceinline__ void multiply_held(float (&sums)[N], const uint32_t (&a)[4], uint64_t b, int adds = 1) {
#define HOTGRAPH_OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(adds), "n"(int{kAcross})
#define HOTGRAPH_SIZES(kind)                                                                         \
  if constexpr (N == 32)                                                                             \
    HOTGRAPH_WGMMA(32, "n64" kind, "{%32, %33, %34, %35}, %36", "%37", ", %38", HOTGRAPH_OPERANDS);  \
  if constexpr (N == 40)                                                                             \
    HOTGRAPH_WGMMA(40, "n80" kind, "{%40, %41, %42, %43}, %44", "%45", ", %46", HOTGRAPH_OPERANDS);  \
  if constexpr (N == 48)                                                                             \
    HOTGRAPH_WGMMA(48, "n96" kind, "{%48, %49, %50, %51}, %52", "%53", ", %54", HOTGRAPH_OPERANDS);  \
  if constexpr (N == 64)                                                                             \
    HOTGRAPH_WGMMA(64, "n128" kind, "{%64, %65, %66, %67}, %68", "%69", ", %70", HOTGRAPH_OPERANDS); \
  if constexpr (N == 128)                                                                            \
  HOTGRAPH_WGMMA(128, "n256" kind, "{%128, %129, %130, %131}, %132", "%133", ", %134", HOTGRAPH_OPERANDS)
  if constexpr (kElement == Element::F16) {
    HOTGRAPH_SIZES("k16.f32.f16.f16");
  } else {
    HOTGRAPH_SIZES("k16.f32.bf16.bf16");
  }
#undef HOTGRAPH_SIZES
#undef HOTGRAPH_OPERANDS
}

}  // namespace hotgraph::cuda
