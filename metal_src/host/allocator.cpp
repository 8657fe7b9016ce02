#include "host/allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/text.h"

namespace hotgraph::metal {
namespace {

/// New storage must be wired and zeroed page by page, so this much is kept for reuse.
constexpr size_t kMaxIdleBytes = size_t{64} << 20;

/// Wrapping pages takes calls into the kernel, which are guessed to cost more than a copy of less than this.
constexpr size_t kLeastWrappedBytes = HOTGRAPH_METAL_LEAST_WRAPPED_BYTES;

/// Even an empty buffer has storage and an address of its own.
size_t padded(size_t bytes) { return round_up(std::max<size_t>(bytes, 1), kAlignment); }

void* reserve_addresses(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (start == MAP_FAILED) fail<OutOfMemoryError>("the process has no addresses left for ", bytes, " bytes");
  return start;
}

}  // namespace

class Allocator::Block final : public MetalBuffer {
 public:
  Block(std::shared_ptr<Allocator> owner, const std::shared_ptr<const Storage>& storage, size_t bytes)
      : MetalBuffer(storage->contents() != nullptr ? storage->contents() : reserve_addresses(padded(bytes)), bytes,
                    storage, 0),
        owner_(std::move(owner)) {
    const std::scoped_lock lock(owner_->mutex_);
    owner_->blocks_.emplace(reinterpret_cast<uintptr_t>(data()), this);
    if (is_shared()) owner_->traffic_.pinned_bytes += bytes;
  }

  ~Block() override {
    const std::scoped_lock lock(owner_->mutex_);
    owner_->blocks_.erase(reinterpret_cast<uintptr_t>(data()));
    if (is_shared()) {
      owner_->traffic_.pinned_bytes -= bytes();
    } else {
      munmap(data(), padded(bytes()));
    }
  }

 private:
  bool is_shared() const { return storage_->contents() != nullptr; }

  std::shared_ptr<Allocator> owner_;
};

std::unique_ptr<Buffer> Allocator::allocate(size_t bytes, Memory kind) {
  const GpuInfo& gpu = gpu_->info();
  if (bytes > gpu.max_buffer_bytes) {
    fail<OutOfMemoryError>("a buffer of ", bytes, " bytes is larger than the ", gpu.max_buffer_bytes, " that ",
                           printable(gpu.name), " allows for one");
  }
  // Metal would give the memory, and fail the command buffer that used it.
  if (bytes > free_bytes()) {
    fail<OutOfMemoryError>(bytes, " more bytes would pass the ", gpu.working_set_bytes, " that ", printable(gpu.name),
                           " may use");
  }
  return std::make_unique<Block>(shared_from_this(), obtain(padded(bytes), kind == Memory::Staging), bytes);
}

std::unique_ptr<Storage> Allocator::obtain(size_t bytes, bool shared) const {
  std::unique_ptr<Storage> storage = gpu_->allocate(bytes, shared);
  if (!storage) fail<OutOfMemoryError>("Metal cannot allocate ", bytes, " bytes");
  return storage;
}

std::unique_ptr<MetalBuffer> Allocator::find(const void* data, size_t bytes) const {
  const auto address = reinterpret_cast<uintptr_t>(data);
  const std::scoped_lock lock(mutex_);
  const auto next = blocks_.upper_bound(address);
  if (next == blocks_.begin()) return nullptr;
  const auto& [start, block] = *std::prev(next);
  const size_t offset = address - start, size = padded(block->bytes());
  if (offset > size || bytes > size - offset) return nullptr;
  return std::make_unique<MetalBuffer>(block->data() + offset, bytes, block->storage_, offset);
}

std::unique_ptr<MetalBuffer> Allocator::reach(void* data, size_t bytes) const {
  if (auto staging = find(data, bytes)) return staging;
  if (bytes < kLeastWrappedBytes) return nullptr;
  const auto page = static_cast<size_t>(getpagesize());
  const size_t offset = reinterpret_cast<uintptr_t>(data) % page;
  const std::span pages(static_cast<std::byte*>(data) - offset, round_up(offset + bytes, page));
  if (pages.size() > std::min(gpu_->info().max_buffer_bytes, free_bytes())) return nullptr;
  std::shared_ptr<const Storage> storage = gpu_->wrap(pages);
  return storage ? std::make_unique<MetalBuffer>(data, bytes, std::move(storage), offset) : nullptr;
}

size_t Allocator::free_bytes() const {
  const size_t most = gpu_->info().working_set_bytes;
  return most - std::min(most, gpu_->allocated_bytes());
}

std::shared_ptr<const Storage> Allocator::borrow(size_t bytes) {
  bytes = std::bit_ceil(bytes);
  std::unique_lock lock(mutex_);
  auto idle = idle_.extract(bytes);
  if (idle) idle_bytes_ -= bytes;
  lock.unlock();
  return {idle ? idle.mapped().release() : obtain(bytes, true).release(),
          [self = shared_from_this(), bytes](const Storage* storage) {
            self->take_back(std::unique_ptr<const Storage>(storage), bytes);
          }};
}

void Allocator::take_back(std::unique_ptr<const Storage> storage, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  idle_.emplace(bytes, std::move(storage));
  // The largest go first, since every command buffer needs a small one.
  for (idle_bytes_ += bytes; idle_bytes_ > kMaxIdleBytes;) idle_bytes_ -= idle_.extract(std::prev(idle_.end())).key();
}

void Allocator::count(uint64_t Traffic::* copies, uint64_t Traffic::* total, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  ++(traffic_.*copies);
  traffic_.*total += bytes;
}

Traffic Allocator::traffic() const {
  const std::scoped_lock lock(mutex_);
  return traffic_;
}

}  // namespace hotgraph::metal
