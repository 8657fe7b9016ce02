#include "cpu/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <limits>

#include "base/huge_pages.h"
#include "base/text.h"

namespace hotgraph::cpu {
namespace {

constexpr size_t kSmallestMapping = size_t{128} << 10;

[[noreturn]] void refuse(size_t bytes) { fail<OutOfMemoryError>("the system refused ", bytes, " bytes of memory"); }

class HeapBuffer final : public Buffer {
 public:
  explicit HeapBuffer(size_t bytes) : Buffer(std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment)), bytes) {
    if (!data()) refuse(bytes);
  }
  ~HeapBuffer() override { std::free(data()); }
};

struct Unmap {
  size_t bytes;
  void operator()(void* start) const { munmap(start, bytes); }
};
using Mapping = std::unique_ptr<void, Unmap>;

class MappedBuffer final : public Buffer {
 public:
  MappedBuffer(Mapping mapping, void* data, size_t bytes) : Buffer(data, bytes), mapping_(std::move(mapping)) {}

 private:
  Mapping mapping_;
};

}  // namespace

std::unique_ptr<Buffer> allocate_buffer(size_t bytes) {
  if (bytes < kSmallestMapping) return std::make_unique<HeapBuffer>(bytes);
  if (bytes > std::numeric_limits<size_t>::max() / 2) refuse(bytes);

  // The slack that aligns huge pages is never touched, and costs nothing.
  const bool huge = bytes >= kHugePage;
  size_t space = huge ? bytes + kHugePage : bytes;
  void* data = mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) refuse(bytes);
  Mapping mapping(data, Unmap{space});
  if (huge) {
    std::align(kHugePage, bytes, data, space);
    prefer_huge_pages(data, bytes);
  }
  return std::make_unique<MappedBuffer>(std::move(mapping), data, bytes);
}

}  // namespace hotgraph::cpu
