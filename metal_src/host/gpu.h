#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/context.h"
#include "host/grid.h"

// Metal's objects as plain C++. Only gpu.mm, which implements them, sees Metal's own API.

namespace hotgraph::metal {

/// An MTLBuffer. A command buffer that uses it keeps it alive.
class Storage {
 public:
  virtual ~Storage() = default;
  /// Null in private storage.
  virtual std::byte* contents() const = 0;
};

struct Place {
  const Storage* storage = nullptr;
  size_t offset = 0;
};

/// What a buffer slot gets: a place, or else a copy of some bytes.
struct Slot {
  Place place{};
  std::span<const std::byte> bytes{};
};

class Library {
 public:
  virtual ~Library() = default;
  virtual std::unique_ptr<const Pipeline> pipeline(const std::string& function) const = 0;
};

/// Work that runs in order, after that of the command buffers committed before it wherever they touch the same storage.
class CommandBuffer {
 public:
  virtual ~CommandBuffer() = default;

  virtual void dispatch(const Pipeline& pipeline, const Grid& grid, std::span<const Slot> slots) = 0;
  /// macOS takes only offsets and sizes that are multiples of kBlitAlignment.
  virtual void blit(Place destination, Place source, size_t bytes) = 0;
  static constexpr size_t kBlitAlignment = 4;
  virtual void commit() = 0;

  // Once it is committed, any thread may call these.
  virtual bool ended() const = 0;
  virtual void wait() const = 0;
  /// Why it did not complete, once it has ended.
  virtual std::optional<std::string> failure() const = 0;
  virtual double gpu_seconds() const = 0;
};

struct GpuInfo {
  std::string name;
  bool is_apple_silicon = false;
  bool unified_memory = false;
  size_t max_buffer_bytes = 0;
  /// Command buffers may fail once more than this is allocated.
  size_t working_set_bytes = 0;
};

/// A device with one command queue. Thread-safe. What fails throws DeviceError.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual const GpuInfo& info() const = 0;
  /// By the whole process.
  virtual size_t allocated_bytes() const = 0;
  /// Null if there is not enough memory.
  virtual std::unique_ptr<Storage> allocate(size_t bytes, bool shared) const = 0;
  /// Shared storage over whole pages of the host's, which stay the caller's. Null where Metal does not take them.
  virtual std::unique_ptr<Storage> wrap(std::span<std::byte> pages) const = 0;
  virtual std::unique_ptr<const Library> compile(const std::string& source) const = 0;
  virtual std::unique_ptr<CommandBuffer> command_buffer() const = 0;
};

std::vector<GpuInfo> list_gpus();
std::unique_ptr<const Gpu> open_gpu(size_t index);

}  // namespace hotgraph::metal
