#include "runtime/runtime.h"

#include <utility>

#include "base/text.h"
#include "hotgraph/detail/process.h"
#include "runtime/drivers.h"

namespace hotgraph {
namespace detail {
namespace {

/// Steps that cannot fault have site 1.
constexpr uint32_t kFirstSite = 2;

}  // namespace

Block::Block(std::shared_ptr<Runtime> runtime, size_t bytes, Use use)
    : runtime_(std::move(runtime)), buffer_(runtime_->allocator().take(bytes, use)), used_bytes_(bytes), use_(use) {}

Block::Block(std::shared_ptr<Runtime> runtime, void* data, size_t bytes, std::shared_ptr<const void> owner)
    : runtime_(std::move(runtime)),
      buffer_(runtime_->backend().wrap(data, bytes)),
      used_bytes_(bytes),
      owner_(std::move(owner)),
      is_foreign_(!runtime_->has_callers_stream()),
      variable_(true) {}

Block::~Block() {
  if (runtime_->inherited()) {
    [[maybe_unused]] const Buffer* parents = buffer_.release();
    return;
  }
  try {
    if (lent_to_default_stream_) runtime_->stream().follow(kDefaultStream);
    if (owner_) runtime_->retire(std::move(owner_));
    if (use_) runtime_->allocator().give_back(std::move(buffer_), *use_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a device that has failed says so at the next wait.
  }
}

// Any other stream may have been destroyed by the time that the block is freed, so it cannot be waited for then.
void Block::lend(uintptr_t stream) {
  if (stream == kDefaultStream || stream == 0) lent_to_default_stream_ = true;
  make_variable();
}

void Block::make_variable() {
  if (!variable_.exchange(true) && watched_) ++runtime_->counters().constants_written;
}

Runtime::Runtime(const std::string& device, const RuntimeOptions& options)
    : Runtime(device, open_backend(device, options), options) {}

Runtime::Runtime(std::string device, std::shared_ptr<Backend> backend, const RuntimeOptions& options)
    : device_(std::move(device)),
      backend_(std::move(backend)),
      host_(backend_->is_host() ? backend_ : open_backend("cpu", options)),
      threads_(options.threads > 0 ? options.threads : usable_cores()),
      description_(backend_->description()),
      has_callers_stream_(options.stream.has_value()),
      stream_(options.stream ? backend_->adopt_stream(*options.stream) : backend_->make_stream()),
      allocator_(*backend_, options.memory_limit, [this] { drain(); }),
      fork_generation_(fork_generation()) {}

Runtime::~Runtime() { drain(); }

void Runtime::drain() noexcept {
  if (inherited()) return;
  try {
    const std::optional<Fault> fault = stream_->wait();
    const std::scoped_lock lock(mutex_);
    if (!unreported_) unreported_ = fault;
  } catch (...) {  // NOLINT(bugprone-empty-catch): a device's failure is sticky.
  }
}

void Runtime::wait(Stream& stream) {
  std::optional<Fault> fault = stream.wait();
  if (&stream == stream_.get()) {
    release_retired();
    const std::scoped_lock lock(mutex_);
    if (unreported_) fault = std::exchange(unreported_, std::nullopt);
  }
  if (!fault) return;
  const std::scoped_lock lock(mutex_);
  const std::string* site = sites_.name_of(fault->site);
  fail<InputError>(site != nullptr ? *site + ": " : "", "index ", fault->index, " is out of range; expected ",
                   -fault->extent, " to ", fault->extent - 1, " for an axis of size ", fault->extent);
}

Site Runtime::site(const std::string& description) {
  const std::scoped_lock lock(mutex_);
  return sites_.obtain(description, kFirstSite + static_cast<uint32_t>(sites_.added() % (UINT32_MAX - kFirstSite)));
}

void Runtime::retire(std::shared_ptr<const void> owner) {
  if (is_host()) return;
  release_retired();
  Retired entry{stream_->record(), std::move(owner)};
  const std::scoped_lock lock(mutex_);
  retired_.push_back(std::move(entry));
}

void Runtime::release_retired() {
  std::vector<Retired> done;  // Outlives the lock, since an owner's release may call back in.
  const std::scoped_lock lock(mutex_);
  for (; !retired_.empty() && retired_.front().event->reached(); retired_.pop_front()) {
    done.push_back(std::move(retired_.front()));
  }
}

void Runtime::close() {
  closed_ = true;
  users_.close_all();
  if (inherited()) return;
  allocator_.stop_caching();
  release_retired();
}

void Runtime::require_open() const {
  if (closed_) fail<DeviceError>("the runtime for ", device_, " is closed");
  require_own_process();
}

bool Runtime::inherited() const { return !is_host() && fork_generation_ != fork_generation(); }

void Runtime::require_own_process() const {
  if (!inherited()) return;
  fail<DeviceError>(device_,
                    " was opened before this process was forked, and a GPU does not survive a fork; start processes "
                    "with the 'spawn' method, or open the GPU only after the fork");
}

}  // namespace detail

std::string_view version() { return HOTGRAPH_VERSION; }

DeviceRuntime::DeviceRuntime(std::string_view device, const RuntimeOptions& options)
    : impl_(std::make_shared<detail::Runtime>(choose_device(device, options).name, options)) {}

const std::string& DeviceRuntime::device() const { return impl_->device(); }
const std::string& DeviceRuntime::description() const { return impl_->description(); }
uintptr_t DeviceRuntime::stream() const { return impl_->stream().handle(); }
void DeviceRuntime::order_after(uintptr_t stream) const { impl_->stream().follow(stream); }
void DeviceRuntime::order_before(uintptr_t stream) const { impl_->stream().precede(stream); }
void DeviceRuntime::synchronize() const { impl_->wait(impl_->stream()); }
void DeviceRuntime::trim() const { impl_->allocator().trim(); }
void DeviceRuntime::close() const { impl_->close(); }
bool DeviceRuntime::closed() const { return impl_->closed(); }

RuntimeStats DeviceRuntime::stats() const {
  const detail::Counters& counters = impl_->counters();
  const Traffic traffic = impl_->backend().traffic();
  RuntimeStats stats{.launches = counters.launches,
                     .replays = counters.replays,
                     .plans_compiled = counters.plans_compiled,
                     .plan_cache_hits = counters.plan_cache_hits,
                     .weights_packed = counters.weights_packed,
                     .pinned_bytes = traffic.pinned_bytes,
                     .uploads = traffic.uploads,
                     .upload_bytes = traffic.upload_bytes,
                     .downloads = traffic.downloads,
                     .download_bytes = traffic.download_bytes,
                     .streamed_bytes = counters.streamed_bytes};
  impl_->allocator().report(stats);
  return stats;
}

}  // namespace hotgraph
