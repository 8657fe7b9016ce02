#include "hopper/gemm_kernel.cuh"

namespace hotgraph::cuda {

template HopperFunction hopper_function<Element::F16>(size_t, bool);

}  // namespace hotgraph::cuda
