#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "hotgraph/error.h"
#include "hotgraph/types.h"

namespace hotgraph {

inline void append(std::string& out, std::string_view text) { out += text; }
inline void append(std::string& out, DType dtype) { out += name_of(dtype); }
template <std::integral T>
void append(std::string& out, T number) {
  if constexpr (std::same_as<T, char>) {
    out += number;
  } else {
    out += std::to_string(number);
  }
}
void append(std::string& out, double number);

/// Joins text, numbers, and anything else that has an `append`.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string out;
  std::string_view before;
  for (const auto& item : items) {
    out += before;
    append(out, item);
    before = separator;
  }
  return out;
}

/// A name from a file or a user, fit for a message: control characters and invalid UTF-8 are escaped.
std::string printable(std::string_view text);
inline std::string quote(std::string_view name) { return cat('\'', printable(name), '\''); }

template <class E, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw E(cat(parts...));
}

}  // namespace hotgraph
