#pragma once

#include <cstdint>

#include "tensor_core/math.h"

// The PTX that the tiled kernels are made of. Shared memory is addressed by its 32-bit offsets.

namespace hotgraph::cuda {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts copying one chunk, or fills it with zeros and reads nothing if it is not `wanted`.
__device__ __forceinline__ void copy_chunk(uint32_t destination, const void* source, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(wanted ? 16 : 0)
               : "memory");
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most this many of the thread's committed groups are still in flight.
template <int kPending>
__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Four matrices of eight chunks. Lanes 8i to 8i + 7 name the rows of matrix i.
__device__ __forceinline__ void load_matrices(uint32_t (&words)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(uint32_t (&words)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row)
               : "memory");
}

/// sums [16, 8] += a [16, two chunks] * b [8, two chunks]'. Lane l holds the sums of rows l / 4 and l / 4 + 8, in
/// columns 2 * (l % 4) and the next.
template <Math kMath>
__device__ __forceinline__ void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define HOTGRAPH_MMA(shape, type)                                            \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  static_assert(kMath != Math::F32);
  if constexpr (kMath == Math::F16) HOTGRAPH_MMA("m16n8k16", "f16");
  if constexpr (kMath == Math::BF16) HOTGRAPH_MMA("m16n8k16", "bf16");
  if constexpr (kMath == Math::TF32) HOTGRAPH_MMA("m16n8k8", "tf32");
#undef HOTGRAPH_MMA
}

/// The tensor cores would otherwise truncate, which biases every product.
__device__ __forceinline__ void round_to_tf32(uint32_t (&words)[4]) {
#pragma unroll
  for (uint32_t& word : words) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
}

// ---- Clusters. Launches ask for one only where the code is built for sm_90 or newer.

__device__ __forceinline__ void cluster_arrive() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
#endif
}

/// Says only that this block has got here, and publishes none of its writes.
__device__ __forceinline__ void cluster_arrive_relaxed() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
#endif
}

__device__ __forceinline__ void cluster_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
#endif
}

/// The same place in the shared memory of the cluster's block number `rank`.
__device__ __forceinline__ const float* in_block(const float* shared, [[maybe_unused]] unsigned rank) {
#if __CUDA_ARCH__ >= 900
  return static_cast<const float*>(__cluster_map_shared_rank(shared, rank));
#else
  return shared;
#endif
}

}  // namespace hotgraph::cuda
