#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "device/backend.h"
#include "host/context.h"
#include "host/owned.h"

namespace hotgraph::cuda {

/// Gets memory from the driver and gives it back, avoiding cudaFree and cudaFreeHost, which wait for the whole device.
/// Its buffers keep it alive. Thread-safe.
class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  explicit Allocator(std::shared_ptr<const Context> context);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator();

  /// Kernels can address staging memory too.
  std::unique_ptr<Buffer> allocate(size_t bytes, Memory kind);
  bool is_staging(const void* address) const;
  size_t free_bytes() const;

  void count_upload(size_t bytes);
  void count_download(size_t bytes);
  Traffic traffic() const;

 private:
  class Block;

  void* allocate_device(size_t bytes);
  void free_device(void* data);
  void* allocate_staging(size_t bytes);
  void free_staging(void* data);

  std::shared_ptr<const Context> context_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;  ///< Null on the few GPUs that have no stream-ordered allocator.
  OwnedStream pool_stream_;

  mutable std::mutex staging_mutex_;
  std::map<uintptr_t, size_t> staging_in_use_;
  std::multimap<size_t, void*> staging_idle_;
  size_t staging_idle_bytes_ = 0;
  Traffic traffic_;
};

}  // namespace hotgraph::cuda
