#include "tensor_core/gemm_kernel.cuh"

namespace hotgraph::cuda {

template GemmFunction gemm_function<Math::F16>(size_t, bool);

}  // namespace hotgraph::cuda
