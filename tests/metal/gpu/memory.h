#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

namespace emulator {

/// Zeroed memory between two margins. AddressSanitizer reports any access to them. Without it, a write shows in
/// is_intact(), and a read gives NaN.
class GuardedMemory {
 public:
  /// Throws std::bad_alloc.
  explicit GuardedMemory(size_t bytes);
  /// Someone else's memory, which has no margins.
  GuardedMemory(void* data, size_t bytes)
      : allocation_(nullptr, &std::free), data_(static_cast<std::byte*>(data)), bytes_(bytes) {}

  std::byte* data() const { return data_; }
  size_t bytes() const { return bytes_; }

  /// Sets every bit, which is NaN in each float type.
  void fill_with_nan() const;
  bool is_intact() const;

 private:
  std::unique_ptr<void, decltype(&std::free)> allocation_;
  std::byte* data_;
  size_t bytes_;
};

}  // namespace emulator
