#include "runtime/allocator.h"

#include <bit>
#include <utility>

#include "base/text.h"

namespace hotgraph::detail {
namespace {

/// Past this, the cache is emptied before it takes another block.
constexpr size_t kMaxCachedBytes = size_t{1} << 30;

/// Eight sizes for each doubling, so that tensors of similar shapes share blocks.
size_t size_class(size_t bytes) { return round_up(bytes, std::max(kAlignment, std::bit_floor(bytes) / 8)); }

}  // namespace

std::unique_ptr<Buffer> Allocator::take(size_t bytes, Use use) {
  bytes = round_up(std::max<size_t>(bytes, 1), kAlignment);
  if (use == Use::Tensor) {
    bytes = size_class(bytes);
    const std::scoped_lock lock(mutex_);
    if (auto entry = cache_.extract(bytes)) {
      cached_bytes_ -= bytes;
      used(use) += bytes;
      return std::move(entry.mapped());
    }
  }
  try {
    return obtain(bytes, use);
  } catch (const OutOfMemoryError&) {
    trim();
    return obtain(bytes, use);
  }
}

std::unique_ptr<Buffer> Allocator::obtain(size_t bytes, Use use) {
  const std::scoped_lock lock(mutex_);
  const size_t in_use = used(Use::Weight) + used(Use::Arena) + used(Use::Tensor);
  if (limit_ != 0 && in_use + cached_bytes_ + bytes > limit_) {
    fail<OutOfMemoryError>("out of memory: ", bytes, " more bytes are needed, ", in_use,
                           " are in use, and memory_limit is ", limit_);
  }
  std::unique_ptr<Buffer> buffer = backend_.allocate(bytes, Memory::Device);
  used(use) += buffer->bytes();
  ++allocations_;
  return buffer;
}

void Allocator::give_back(std::unique_ptr<Buffer> buffer, Use use) {
  const size_t bytes = buffer->bytes();
  std::unique_lock lock(mutex_);
  if (use == Use::Tensor && cached_bytes_ > kMaxCachedBytes) {
    lock.unlock();
    trim();
    lock.lock();
  }
  used(use) -= bytes;
  if (use == Use::Tensor && caching_) {
    cached_bytes_ += bytes;
    cache_.emplace(bytes, std::move(buffer));
    return;
  }
  lock.unlock();
  drain_();
}

void Allocator::trim() {
  std::unique_lock lock(mutex_);
  const auto blocks = std::exchange(cache_, {});
  cached_bytes_ = 0;
  lock.unlock();
  drain_();
}

void Allocator::stop_caching() {
  {
    const std::scoped_lock lock(mutex_);
    caching_ = false;
  }
  trim();
}

void Allocator::report(RuntimeStats& stats) {
  const std::scoped_lock lock(mutex_);
  stats.weight_bytes = used(Use::Weight);
  stats.arena_bytes = used(Use::Arena);
  stats.tensor_bytes = used(Use::Tensor);
  stats.cached_bytes = cached_bytes_;
  stats.allocations = allocations_;
}

}  // namespace hotgraph::detail
