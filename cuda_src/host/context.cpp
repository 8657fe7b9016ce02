#include "host/context.h"

#include <cuda.h>

#include <cstdlib>
#include <string_view>

#include "base/text.h"
#include "generated/kernel_cache.h"
#include "host/check.h"
#include "host/driver_function.h"
#include "kernels/select.h"
#include "libraries/cublaslt.h"

namespace hotgraph::cuda {
namespace {

// Putting the caller's device back with cudaSetDevice would open device 0 for a thread that had none, at the cost of
// its memory, and would lose a context that the caller made itself. The driver's own calls do neither.
struct ContextCalls {
  decltype(&cuDeviceGet) get_device = driver_function<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(&cuDevicePrimaryCtxRetain) retain_primary =
      driver_function<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  decltype(&cuCtxGetCurrent) get_current = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set_current = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

const ContextCalls& context_calls() {
  static const ContextCalls calls;
  return calls;
}

/// Like the CUDA runtime, we keep it until the process ends: tensors that were handed out may outlive us.
CUcontext primary_context(int index) {
  check(cudaInitDevice(index, 0, 0), cat("opening cuda:", index));
  CUdevice device = 0;
  CUcontext context = nullptr;
  CUresult status = context_calls().get_device(&device, index);
  if (status == CUDA_SUCCESS) status = context_calls().retain_primary(&context, device);
  if (status != CUDA_SUCCESS) fail<DeviceError>("cuda:", index, " cannot be opened: driver error ", int{status});
  return context;
}

int attribute(cudaDeviceAttr name, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, index), "reading the GPU's properties");
  return value;
}

cudaFuncAttributes attributes_of(const void* function) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, function), "loading a kernel");
  return attributes;
}

bool turned_off(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting && std::string_view(setting) == "0";
}

}  // namespace

Context::Context(int device_index, BackendOptions options)
    : index(device_index), options_(std::move(options)), primary_(primary_context(index)) {
  const DeviceScope scope(*this);
  compute_capability =
      10 * attribute(cudaDevAttrComputeCapabilityMajor, index) + attribute(cudaDevAttrComputeCapabilityMinor, index);
  multiprocessors = attribute(cudaDevAttrMultiProcessorCount, index);
  max_shared_bytes = static_cast<size_t>(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index));
  code_capability = attributes_of(probe_kernel()).ptxVersion;
  // Code that was compiled for an older GPU has no wait in it, and would race.
  dependent_launch = code_capability >= 90 && !turned_off("HOTGRAPH_CUDA_PDL");
  hopper = compute_capability == 90 && !turned_off("HOTGRAPH_CUDA_HOPPER");
  generated_kernels_ = std::make_unique<KernelCache>(*this, options_.library_dirs);
}

Context::~Context() {
  const DeviceScope scope(*this);
  generated_kernels_.reset();
  cublaslt_.reset();
}

void Context::allow_shared_memory(const void* function) const {
  const std::lock_guard lock(mutex_);
  if (allowed_shared_memory_.contains(function)) return;
  const auto bytes = static_cast<int>(max_shared_bytes - attributes_of(function).sharedSizeBytes);
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "raising a kernel's shared memory");
  allowed_shared_memory_.insert(function);
}

const CublasLt* Context::cublaslt() const {
  if (!options_.vendor_libraries) return nullptr;
  std::call_once(cublaslt_opened_, [this] { cublaslt_ = CublasLt::open(options_.library_dirs); });
  return cublaslt_.get();
}

// Errors are left for the next call to report, since destructors open scopes too.
DeviceScope::DeviceScope(const Context& context) {
  context_calls().get_current(&previous_);
  changed_ = previous_ != context.primary_;
  if (changed_) context_calls().set_current(context.primary_);
}

DeviceScope::~DeviceScope() {
  if (changed_) context_calls().set_current(previous_);
}

}  // namespace hotgraph::cuda
