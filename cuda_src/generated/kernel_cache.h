#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/shared_table.h"
#include "generated/disk_cache.h"
#include "host/context.h"
#include "host/owned.h"
#include "libraries/nvrtc.h"

namespace hotgraph::cuda {

/// The one kernel in a generated source. Only its destructor may be called once its context has gone. Thread-safe.
class GeneratedKernel final : public Preparation {
 public:
  GeneratedKernel(const Context& context, std::string source, const char* name);

  bool is_loaded() const { return function_ != nullptr; }
  void finish() override;
  /// For launch_untyped().
  const void* function();

 private:
  const Context& context_;
  std::string source_;
  const char* name_;
  std::mutex loading_;
  Owned<cudaLibrary_t, cudaLibraryUnload> library_;
  std::atomic<cudaKernel_t> function_ = nullptr;
};

/// Turns generated source into kernels, compiling each source once on a machine. Thread-safe.
class KernelCache {
 public:
  KernelCache(const Context& context, std::span<const std::string> library_dirs)
      : context_(context), compiler_(library_dirs) {}

  /// Compiles nothing yet. A kernel stays loaded while it is held, and for a while after.
  std::shared_ptr<GeneratedKernel> kernel(const std::string& source, const char* name);
  std::string machine_code(const std::string& source) const;

 private:
  const Context& context_;
  Nvrtc compiler_;
  DiskCache disk_;
  std::mutex mutex_;
  SharedTable<GeneratedKernel> kernels_;
};

}  // namespace hotgraph::cuda
