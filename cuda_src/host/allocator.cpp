#include "host/allocator.h"

#include <algorithm>

#include "base/text.h"

namespace hotgraph::cuda {
namespace {

constexpr size_t kPageBytes = 4096;
// Pinned memory has no way to be freed in stream order, so this much of it is kept for reuse.
constexpr size_t kMaxIdleStagingBytes = size_t{64} << 20;
// The driver takes memory of its own as kernels are loaded and graphs are made, and pools grow in steps.
constexpr size_t kDriverBytes = size_t{128} << 20;

}  // namespace

class Allocator::Block final : public Buffer {
 public:
  Block(std::shared_ptr<Allocator> owner, size_t bytes, Memory kind)
      : Buffer(kind == Memory::Device ? owner->allocate_device(bytes) : owner->allocate_staging(bytes), bytes),
        owner_(std::move(owner)),
        kind_(kind) {}

  ~Block() override {
    const DeviceScope scope(*owner_->context_);
    if (kind_ == Memory::Device) {
      owner_->free_device(data());
    } else {
      owner_->free_staging(data());
    }
  }

 private:
  std::shared_ptr<Allocator> owner_;
  Memory kind_;
};

Allocator::Allocator(std::shared_ptr<const Context> context) : context_(std::move(context)) {
  const DeviceScope scope(*context_);
  int has_pools = 0;
  check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, context_->index), "making a memory pool");
  if (!has_pools) return;

  // A pool of our own, because other libraries in the process may tell the default one to keep what is freed.
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = context_->index;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "making a memory pool");
  pool_.reset(pool);
  pool_stream_ = make_nonblocking_stream();
}

Allocator::~Allocator() {
  const DeviceScope scope(*context_);
  for (const auto& [bytes, data] : staging_idle_) cudaFreeHost(data);
  pool_stream_.reset();
  pool_.reset();
}

std::unique_ptr<Buffer> Allocator::allocate(size_t bytes, Memory kind) {
  const DeviceScope scope(*context_);
  return std::make_unique<Block>(shared_from_this(), bytes, kind);
}

bool Allocator::is_staging(const void* address) const {
  const auto position = reinterpret_cast<uintptr_t>(address);
  const std::lock_guard lock(staging_mutex_);
  auto block = staging_in_use_.upper_bound(position);
  if (block == staging_in_use_.begin()) return false;
  --block;
  return position - block->first < block->second;
}

size_t Allocator::free_bytes() const {
  const DeviceScope scope(*context_);
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  return free - std::min(free, kDriverBytes);
}

void Allocator::count_upload(size_t bytes) {
  const std::lock_guard lock(staging_mutex_);
  ++traffic_.uploads;
  traffic_.upload_bytes += bytes;
}

void Allocator::count_download(size_t bytes) {
  const std::lock_guard lock(staging_mutex_);
  ++traffic_.downloads;
  traffic_.download_bytes += bytes;
}

Traffic Allocator::traffic() const {
  const std::lock_guard lock(staging_mutex_);
  return traffic_;
}

void* Allocator::allocate_device(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  void* data = nullptr;
  const cudaError_t status =
      pool_ ? cudaMallocFromPoolAsync(&data, bytes, pool_.get(), pool_stream_.get()) : cudaMalloc(&data, bytes);
  // The pool's stream holds no other work. Once it is drained every stream may use the block, and whatever a failed
  // request took is given back.
  if (pool_) check(cudaStreamSynchronize(pool_stream_.get()), "allocating memory");
  if (status != cudaSuccess) throw_error(status, cat("allocating ", bytes, " bytes on cuda:", context_->index));
  return data;
}

void Allocator::free_device(void* data) {
  if (!pool_) {
    cudaFree(data);
    return;
  }
  cudaFreeAsync(data, pool_stream_.get());
  // This is when a pool returns its unused memory to the driver.
  cudaStreamSynchronize(pool_stream_.get());
}

void* Allocator::allocate_staging(size_t bytes) {
  bytes = round_up(std::max<size_t>(bytes, 1), kPageBytes);
  void* data = nullptr;
  std::unique_lock lock(staging_mutex_);
  if (const auto idle = staging_idle_.lower_bound(bytes); idle != staging_idle_.end() && idle->first / 2 <= bytes) {
    bytes = idle->first;
    data = idle->second;
    staging_idle_bytes_ -= bytes;
    staging_idle_.erase(idle);
  } else {
    lock.unlock();
    check(cudaHostAlloc(&data, bytes, cudaHostAllocMapped), cat("pinning ", bytes, " bytes of host memory"));
    lock.lock();
    traffic_.pinned_bytes += bytes;
  }
  staging_in_use_.emplace(reinterpret_cast<uintptr_t>(data), bytes);
  return data;
}

void Allocator::free_staging(void* data) {
  std::unique_lock lock(staging_mutex_);
  const size_t bytes = staging_in_use_.extract(reinterpret_cast<uintptr_t>(data)).mapped();
  if (staging_idle_bytes_ + bytes <= kMaxIdleStagingBytes) {
    staging_idle_.emplace(bytes, data);
    staging_idle_bytes_ += bytes;
    return;
  }
  traffic_.pinned_bytes -= bytes;
  lock.unlock();
  cudaFreeHost(data);
}

}  // namespace hotgraph::cuda
