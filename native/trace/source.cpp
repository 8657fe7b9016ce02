#include "trace/source.h"
#include <utility>

namespace hotgraph::trace {

bool Source::settle() {
  if (!is_variable()) return false;
  if (has_constants()) drop();
  return true;
}

bool Source::has_constants() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(leases_, [](const auto& entry) { return !entry.second.expired(); });
}

LeasePtr Source::lease(const Window& window, const std::shared_ptr<Stores>& stores) {
  std::string key;
  window.append_key(key);
  const std::scoped_lock lock(mutex_);
  std::erase_if(leases_, [](const auto& entry) { return entry.second.expired(); });
  if (LeasePtr known = leases_[key].lock()) return known;
  auto lease = std::make_shared<const Lease>(Constant::weight(window, loader(window)), stores);
  leases_[key] = lease;
  if (window.dtype != memory_type_.dtype || window.count() == memory_type_.count()) kept_.push_back(lease);
  return lease;
}

void Source::shed() {
  std::vector<LeasePtr> unused;  // Outlives the lock, since freeing waits for the device.
  const std::scoped_lock lock(mutex_);
  std::erase_if(kept_, [&](const LeasePtr& lease) { return lease.use_count() == 1 && unused.emplace_back(lease); });
}

void Source::add_dependent(const std::shared_ptr<Dependent>& dependent) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(dependents_, [&](const std::weak_ptr<Dependent>& known) {
    return known.expired() || (!known.owner_before(dependent) && !dependent.owner_before(known));
  });
  dependents_.push_back(dependent);
}

void Source::drop() {
  std::unique_lock lock(mutex_);
  const auto kept = std::exchange(kept_, {});
  const auto dependents = std::exchange(dependents_, {});
  leases_.clear();
  lock.unlock();
  for (const std::weak_ptr<Dependent>& dependent : dependents) {
    if (const auto alive = dependent.lock()) alive->drop_plans();
  }
}

CapturedBlock::CapturedBlock(const detail::Tensor& tensor)
    : Source(tensor.dtype, static_cast<int64_t>(tensor.block->used_bytes() / size_of(tensor.dtype))),
      block_(tensor.block) {
  block_->watch();
}

std::function<HostTensor()> CapturedBlock::loader(const Window& window) {
  return [tensor = window.in(block_)] { return fetch(tensor); };
}

HostTensor fetch(const detail::Tensor& tensor) {
  detail::Runtime& runtime = tensor.runtime();
  if (runtime.is_host()) return {tensor, tensor.strides, tensor.address().as<std::byte>(), tensor.block};
  HostTensor host = HostTensor::allocate(tensor);
  tensor.queue_download(host.data);
  runtime.stream().record()->wait();
  return host;
}

std::shared_ptr<Stores> Commons::stores() {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Stores> stores = stores_.lock();
  if (!stores) stores_ = stores = std::make_shared<Stores>(Stores::make(runtime_, {}));
  return stores;
}

std::shared_ptr<Source> Commons::source_of(const detail::Tensor& tensor) {
  const std::scoped_lock lock(mutex_);
  if (std::shared_ptr<Source> known = captured_[tensor.block.get()].lock()) return known;
  std::erase_if(captured_, [](const auto& entry) { return entry.second.expired(); });
  auto source = std::make_shared<CapturedBlock>(tensor);
  captured_[tensor.block.get()] = source;
  return source;
}

}  // namespace hotgraph::trace
