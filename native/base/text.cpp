#include "base/text.h"

#include <array>
#include <cstdio>

namespace hotgraph {
namespace {

/// The length of the well-formed, printable UTF-8 sequence at the start of `text`, or 0.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (text.size() < length) return 0;
  uint32_t point = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    point = point << 6 | (next & 0x3f);
  }
  const uint32_t least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  const bool surrogate = point >= 0xd800 && point < 0xe000;
  return point >= least && point <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

void append(std::string& out, double number) {
  std::array<char, 32> text{};
  out.append(text.data(), static_cast<size_t>(std::snprintf(text.data(), text.size(), "%g", number)));
}

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length > 0) {
      out += text.substr(0, length);
    } else {
      const auto byte = static_cast<unsigned char>(text[0]);
      out += cat("\\x", kDigits[byte >> 4], kDigits[byte & 15]);
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return out;
}

}  // namespace hotgraph
