#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace hotgraph {

inline std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// What a file is, if its first bytes show it to be something that people pass in place of a model, such as
/// "a Git LFS pointer, ...". Otherwise empty.
std::string_view sniff(std::string_view bytes);

/// Throws the ModelError for bytes that do not open as `expected`, such as "a GGUF file", and says what they are.
[[noreturn]] void refuse_as(std::string_view expected, std::string_view bytes);

}  // namespace hotgraph
