#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <unordered_set>

#include "device/backend.h"

struct CUctx_st;

namespace hotgraph::cuda {

class CublasLt;
class KernelCache;

/// One open GPU: what kernels need to know of it, and the libraries that serve it. Thread-safe.
class Context {
 public:
  Context(int device_index, BackendOptions options);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  int index = 0;
  int compute_capability = 0;  ///< 90 for sm_90.
  /// The architecture that the precompiled kernels' source was compiled for, which may be older than the GPU's.
  int code_capability = 0;
  int multiprocessors = 0;
  size_t max_shared_bytes = 0;  ///< For one block.
  bool dependent_launch = false;
  bool hopper = false;  ///< The kernels of hopper/ may run.

  /// Lets a kernel have as much dynamic shared memory as the GPU offers. Only the first call for it reaches the driver.
  void allow_shared_memory(const void* function) const;

  KernelCache& generated_kernels() const { return *generated_kernels_; }
  /// Opens the library at the first call. Null if it is not installed or not wanted.
  const CublasLt* cublaslt() const;

 private:
  friend class DeviceScope;

  BackendOptions options_;
  CUctx_st* primary_ = nullptr;
  std::unique_ptr<KernelCache> generated_kernels_;

  mutable std::mutex mutex_;
  mutable std::unordered_set<const void*> allowed_shared_memory_;
  mutable std::once_flag cublaslt_opened_;
  mutable std::unique_ptr<const CublasLt> cublaslt_;
};

/// Makes a GPU current on this thread, and puts back whatever the caller had. `select` and launch() run inside one.
class DeviceScope {
 public:
  explicit DeviceScope(const Context& context);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  CUctx_st* previous_ = nullptr;
  bool changed_ = false;
};

}  // namespace hotgraph::cuda
