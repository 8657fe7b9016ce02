#pragma once

#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

#include "generated/disk_cache.h"
#include "host/owned.h"
#include "libraries/nvrtc.h"

namespace hotgraph::cuda {

/// Turns generated source into kernels, compiling each source once on a machine. Thread-safe.
class KernelCache {
 public:
  KernelCache(std::span<const std::string> library_dirs, int capability)
      : compiler_(library_dirs), capability_(capability) {}

  /// The one kernel in `source`, for launch_untyped(). It lasts as long as the cache.
  const void* kernel(const std::string& source, const char* name);

 private:
  struct Entry {
    std::mutex loading;
    Owned<cudaLibrary_t, cudaLibraryUnload> library;
    cudaKernel_t kernel = nullptr;
  };
  Entry& entry_for(const std::string& source);
  std::string machine_code(const std::string& source) const;

  Nvrtc compiler_;
  int capability_;
  DiskCache disk_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace hotgraph::cuda
