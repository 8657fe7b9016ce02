#include "tensor_core/gemm_kernel.cuh"

namespace hotgraph::cuda {

template GemmFunction gemm_function<Math::TF32>(size_t, bool);

}  // namespace hotgraph::cuda
