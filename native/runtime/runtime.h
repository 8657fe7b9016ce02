#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "base/shared_table.h"
#include "runtime/allocator.h"
#include "runtime/close_list.h"

namespace hotgraph::detail {

class Runtime;

/// DLPack's number for CUDA's legacy default stream, which is where PyTorch and CuPy work unless told otherwise.
inline constexpr uintptr_t kDefaultStream = 1;

/// Device memory that tensors, plans and lanes share. It keeps its runtime alive.
class Block {
 public:
  Block(std::shared_ptr<Runtime> runtime, size_t bytes, Use use);
  /// Memory that belongs to `owner`, which is released once no queued work can use it.
  Block(std::shared_ptr<Runtime> runtime, void* data, size_t bytes, std::shared_ptr<const void> owner);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  const std::shared_ptr<Runtime>& runtime() const { return runtime_; }
  Address address(size_t offset = 0) const { return {buffer_.get(), offset}; }
  size_t bytes() const { return buffer_->bytes(); }
  /// As many as were asked for.
  size_t used_bytes() const { return used_bytes_; }
  /// Notes that work on another stream may read it.
  void lend(uintptr_t stream);
  /// Another library may use it at any time, so runs that touch it take their turn on the default stream.
  bool is_shared() const { return is_foreign_ || lent_to_default_stream_; }

  /// Notes that a plan may take what it holds for a constant, which the next write ends for good.
  void watch() { watched_ = true; }
  void note_write() {
    if (watched_) make_variable();
  }
  void make_variable();
  bool is_variable() const { return variable_ || is_shared(); }

 private:
  std::shared_ptr<Runtime> runtime_;
  std::unique_ptr<Buffer> buffer_;
  size_t used_bytes_;
  std::optional<Use> use_;
  std::shared_ptr<const void> owner_;
  bool is_foreign_ = false;  ///< Someone else's, who does not work on the runtime's stream.
  std::atomic<bool> lent_to_default_stream_ = false, watched_ = false, variable_ = false;
};

struct Counters {
  std::atomic<uint64_t> launches, replays, plans_compiled, plan_cache_hits, weights_packed, streamed_bytes;
  std::atomic<uint64_t> constants_written;  ///< Watched blocks that have become variable.
};

/// The number by which a Fault refers to a step. The runtime remembers the step's description while a plan holds it.
using Site = std::shared_ptr<const uint32_t>;

/// What a DeviceRuntime is a handle to.
class Runtime : public std::enable_shared_from_this<Runtime> {
 public:
  Runtime(const std::string& device, const RuntimeOptions& options);
  Runtime(std::string device, std::shared_ptr<Backend> backend, const RuntimeOptions& options);
  /// One for the CPU, on another runtime's host().
  explicit Runtime(const std::shared_ptr<Backend>& host) : Runtime("cpu", host, {}) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  const std::string& device() const { return device_; }
  const std::string& description() const { return description_; }
  Backend& backend() const { return *backend_; }
  /// The CPU, for folding constants. Weights that are folded lazily keep it alive.
  const std::shared_ptr<Backend>& host() const { return host_; }
  bool is_host() const { return backend_ == host_; }
  /// How many threads may work for it at once.
  int threads() const { return threads_; }
  /// Where all work on tensors is queued.
  Stream& stream() const {
    require_own_process();
    return *stream_;
  }
  bool has_callers_stream() const { return has_callers_stream_; }
  Allocator& allocator() { return allocator_; }
  Counters& counters() { return counters_; }
  /// Its sessions and language models.
  CloseList& users() { return users_; }

  std::shared_ptr<Block> allocate(size_t bytes, Use use) {
    require_own_process();
    return std::make_shared<Block>(shared_from_this(), bytes, use);
  }

  /// Waits for a stream, and throws the fault that it met.
  void wait(Stream& stream);
  Site site(const std::string& description);
  /// Keeps `owner` until the work queued so far is done.
  void retire(std::shared_ptr<const void> owner);

  void close();
  bool closed() const { return closed_; }
  void require_open() const;
  /// Whether this is the child of a fork, and the device a GPU that the parent opened. Nothing may use it or wait for
  /// it.
  bool inherited() const;

 private:
  void require_own_process() const;
  /// Waits for stream(), and leaves any failure for the next wait() to report.
  void drain() noexcept;
  void release_retired();

  struct Retired {
    std::unique_ptr<Event> event;
    std::shared_ptr<const void> owner;
  };

  std::string device_;
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<Backend> host_;
  int threads_;
  std::string description_;
  bool has_callers_stream_;
  std::unique_ptr<Stream> stream_;
  Allocator allocator_;
  Counters counters_;
  std::atomic<bool> closed_ = false;
  uint64_t fork_generation_;
  CloseList users_;

  std::mutex mutex_;
  std::optional<Fault> unreported_;
  std::deque<Retired> retired_;
  SharedTable<const uint32_t> sites_;
};

/// Opens the public handles, and makes them.
struct Access {
  template <class Handle>
  static const auto& inside(const Handle& handle) {
    return handle.impl_;
  }
  template <class Handle, class Inside>
  static Handle handle(std::shared_ptr<Inside> inside) {
    return Handle(std::move(inside));
  }
};

}  // namespace hotgraph::detail
