#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/kernel.h"

namespace hotgraph {

/// Memory from Backend::allocate starts at a multiple of this, and so does each tensor in an arena.
inline constexpr size_t kAlignment = 256;

/// A block of memory. A derived class that owns it frees it when destroyed, and no queued work uses it by then.
class Buffer {
 public:
  Buffer(void* data, size_t bytes) : data_(static_cast<std::byte*>(data)), bytes_(bytes) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  std::byte* data() const { return data_; }
  size_t bytes() const { return bytes_; }

 private:
  std::byte* data_;
  size_t bytes_;
};

template <class T>
T* Address::as() const {
  return buffer ? reinterpret_cast<T*>(buffer->data() + offset) : nullptr;
}

/// An index that a kernel found out of range, and clamped.
struct Fault {
  int64_t index = 0;
  int64_t extent = 0;
  uint32_t site = 0;
};

/// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool reached() const = 0;
  /// Blocks until it is reached. A failure is left for Stream::wait() to report.
  virtual void wait() const = 0;
};

/// A queue of work. Several threads may use one at once. On the CPU, work is done by the time that it is queued.
class Stream {
 public:
  virtual ~Stream() = default;

  /// The source may be any host memory. Unless it is staging memory, it can be reused as soon as this returns.
  virtual void upload(Address destination, const void* source, size_t bytes) = 0;
  /// The destination may be any host memory, and is filled by the next wait().
  virtual void download(void* destination, Address source, size_t bytes) = 0;
  virtual void copy(Address destination, Address source, size_t bytes) = 0;

  /// Hands the device the work queued so far, where a back end gathers it first. wait() and record() do so too.
  virtual void flush() {}
  /// Blocks until the queued work is done, and gives a fault that it met since the last wait.
  virtual std::optional<Fault> wait() = 0;
  virtual std::unique_ptr<Event> record() = 0;
  /// Orders this stream's later work after an event of any stream of its device, without blocking the host.
  virtual void await(const Event& event) = 0;

  /// The driver's name for it, as DLPack passes one.
  virtual uintptr_t handle() const = 0;
  /// Orders this stream's later work after what another stream holds now, and the reverse. Neither blocks the host.
  virtual void follow(uintptr_t other) = 0;
  virtual void precede(uintptr_t other) = 0;
};

struct Launch {
  const Kernel* kernel = nullptr;
  Arguments arguments;
};

/// A whole schedule with its addresses fixed. It may be destroyed while a replay is still queued.
class Linked {
 public:
  virtual ~Linked() = default;
  virtual void replay() = 0;
};

struct BackendOptions {
  int threads = 0;
  bool vendor_libraries = true;
  std::vector<std::string> library_dirs;
};

enum class Memory : uint8_t {
  Device,
  Staging,  ///< Host memory that the device copies from and to without blocking the host.
};

/// What has crossed the bus between host and device, and the host memory that is pinned for it.
struct Traffic {
  uint64_t uploads = 0, upload_bytes = 0;
  uint64_t downloads = 0, download_bytes = 0;
  size_t pinned_bytes = 0;
};

/// The most that a device can do in a second, or 0 where that is not known. A multiply-add counts as two operations.
struct Ceilings {
  double bytes = 0;
  double f64 = 0, f32 = 0, tf32 = 0, f16 = 0, f8 = 0, i8 = 0;
};

/// One device. Every method is thread-safe, and none synchronizes the whole device.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string description() const = 0;
  /// Whether kernels run on the calling thread's side of memory: they read host addresses, and finish before they
  /// return.
  virtual bool is_host() const = 0;
  /// The type in which heavy ops take float operands that the model declares as `declared`.
  virtual DType compute_type(DType declared, Precision precision) const = 0;

  /// Throws OutOfMemoryError.
  virtual std::unique_ptr<Buffer> allocate(size_t bytes, Memory kind) = 0;
  /// Lets kernels address memory that belongs to someone else, and is on this device already.
  virtual std::unique_ptr<Buffer> wrap(void* data, size_t bytes);
  /// Whether kernels may be given staging memory, and are as quick on it as on device memory.
  virtual bool has_unified_memory() const { return false; }
  /// Under unified memory, lets kernels address host memory where it lies, which must outlive their work. Null where
  /// the device cannot, or where a copy would cost less.
  virtual std::unique_ptr<Buffer> borrow(void* /*data*/, size_t /*bytes*/) { return nullptr; }
  /// About how much more device memory there is to allocate, where that can be told.
  virtual std::optional<size_t> free_bytes() const { return std::nullopt; }
  virtual Traffic traffic() const { return {}; }
  virtual std::unique_ptr<Stream> make_stream() = 0;
  /// A stream over the caller's own, which outlives it. Throws UnsupportedError where callers have none.
  virtual std::unique_ptr<Stream> adopt_stream(uintptr_t handle);

  /// Called for each step of each new shape, so it takes microseconds, unless it must compile generated source.
  virtual Selection select(const Problem& problem) = 0;
  /// Prepares the launches for replay on `stream`, and runs nothing. Other threads may use the stream meanwhile.
  /// The kernels, and the addresses that the arguments point to, outlive the result.
  virtual std::unique_ptr<Linked> link(Stream& stream, std::span<const Launch> launches) = 0;

  /// Runs the launches once, in order, and gives the seconds that each took on the device's clock. The stream is idle
  /// before, and no other thread uses it. A fault is left for its next wait().
  virtual std::vector<double> time(Stream& stream, std::span<const Launch> launches);
  /// The first call may measure them.
  virtual Ceilings ceilings() { return {}; }
};

/// One kind of device.
class Driver {
 public:
  virtual ~Driver() = default;
  /// At least one entry. It throws nothing, and opens no device.
  virtual std::vector<DeviceInfo> devices(const BackendOptions& options) const = 0;
  virtual std::unique_ptr<Backend> open(int index, const BackendOptions& options) const = 0;
};

/// Defined by native/cpu.
const Driver& cpu_driver();

/// The one symbol that a GPU's module exports. It gives null unless `version` is the module's own HOTGRAPH_VERSION.
inline constexpr const char* kCudaEntryPoint = "hotgraph_cuda_driver";
inline constexpr const char* kMetalEntryPoint = "hotgraph_metal_driver";
using DriverEntryPoint = const Driver* (*)(const char* version);

}  // namespace hotgraph
