#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "device/backend.h"
#include "host/gpu.h"

namespace hotgraph::metal {

/// A part of some storage, as the runtime sees it.
class MetalBuffer : public Buffer {
 public:
  MetalBuffer(void* data, size_t bytes, std::shared_ptr<const Storage> storage, size_t offset)
      : Buffer(data, bytes), storage_(std::move(storage)), offset_(offset) {}

  static Place place_of(Address address) {
    const auto& buffer = static_cast<const MetalBuffer&>(*address.buffer);
    return {buffer.storage_.get(), buffer.offset_ + address.offset};
  }

 private:
  friend class Allocator;
  std::shared_ptr<const Storage> storage_;
  size_t offset_;
};

/// Device memory is private storage, and staging memory is shared. Thread-safe.
///
/// The runtime tells tensors apart by their addresses, and Metal gives private storage none. So each such buffer
/// reserves addresses that nothing else can have, and that the host can neither read nor write.
class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  explicit Allocator(std::shared_ptr<const Gpu> gpu) : gpu_(std::move(gpu)) {}

  std::unique_ptr<Buffer> allocate(size_t bytes, Memory kind);
  /// Null unless these bytes lie within one buffer from allocate().
  std::unique_ptr<MetalBuffer> find(const void* data, size_t bytes) const;
  /// Host memory where it lies: staging memory, or any other that Metal takes and that is too large to copy quickly.
  /// Otherwise null.
  std::unique_ptr<MetalBuffer> reach(void* data, size_t bytes) const;
  size_t free_bytes() const;

  /// Shared storage of at least this size for a passing use. It is kept for the next one when its last holder lets go.
  std::shared_ptr<const Storage> borrow(size_t bytes);

  void count_upload(size_t bytes) { count(&Traffic::uploads, &Traffic::upload_bytes, bytes); }
  void count_download(size_t bytes) { count(&Traffic::downloads, &Traffic::download_bytes, bytes); }
  Traffic traffic() const;

 private:
  class Block;

  std::unique_ptr<Storage> obtain(size_t bytes, bool shared) const;
  void take_back(std::unique_ptr<const Storage> storage, size_t bytes);
  void count(uint64_t Traffic::* copies, uint64_t Traffic::* total, size_t bytes);

  std::shared_ptr<const Gpu> gpu_;
  mutable std::mutex mutex_;
  std::map<uintptr_t, const MetalBuffer*> blocks_;  ///< By address.
  std::multimap<size_t, std::unique_ptr<const Storage>> idle_;
  size_t idle_bytes_ = 0;
  Traffic traffic_;
};

}  // namespace hotgraph::metal
