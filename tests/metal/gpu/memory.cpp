#include "gpu/memory.h"

#include <cstdint>
#include <cstring>
#include <new>

#include "gpu/sanitizer.h"

namespace emulator {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kMargin = 1024;
constexpr int kAllBits = 0xff;

bool is_untouched(const std::byte* margin) {
  return margin[0] == std::byte{kAllBits} && std::memcmp(margin, margin + 1, kMargin - 1) == 0;
}

}  // namespace

GuardedMemory::GuardedMemory(size_t bytes)
    : allocation_(std::calloc(1, kAlignment + kMargin + bytes + kMargin), &std::free), bytes_(bytes) {
  if (allocation_ == nullptr) throw std::bad_alloc();
  const size_t padding = kAlignment - reinterpret_cast<uintptr_t>(allocation_.get()) % kAlignment;
  data_ = static_cast<std::byte*>(allocation_.get()) + padding + kMargin;
  for (std::byte* margin : {data_ - kMargin, data_ + bytes}) {
    std::memset(margin, kAllBits, kMargin);
    forbid_access(margin, kMargin);
  }
}

void GuardedMemory::fill_with_nan() const { std::memset(data_, kAllBits, bytes_); }

bool GuardedMemory::is_intact() const {
  return !allocation_ || is_sanitized() || (is_untouched(data_ - kMargin) && is_untouched(data_ + bytes_));
}

}  // namespace emulator
