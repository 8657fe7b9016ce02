#pragma once

// With programmatic dependent launch a kernel starts while those ahead of it still run, which hides its launch and its
// first reads of weights. Every kernel keeps these rules:
// - It calls launch_dependents() first.
// - Before wait_for_inputs() it reads only operands marked `constant`, and writes no global memory, because the arena
//   gives it addresses that earlier kernels may still be using. The one exception is the cache of
//   op::CachedAttention, under the promise that the op makes.
// - It calls wait_for_inputs() even if it reads nothing. The next kernel waits for this one alone, and relies on this
//   one to have waited for the rest.
// - It uses neither __restrict__ nor __ldg on activations, which would let the compiler move loads above the wait.

namespace hotgraph::cuda {

__device__ __forceinline__ void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// For a kernel that has nothing to do before the wait.
__device__ __forceinline__ void begin_kernel() {
  launch_dependents();
  wait_for_inputs();
}

}  // namespace hotgraph::cuda
