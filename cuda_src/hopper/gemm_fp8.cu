#include "hopper/gemm_kernel.cuh"

namespace hotgraph::cuda {

template HopperFunction hopper_function<Element::FP8>(size_t, bool);

}  // namespace hotgraph::cuda
