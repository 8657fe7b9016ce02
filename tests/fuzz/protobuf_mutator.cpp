// Changing bytes at random nearly always breaks the length of an enclosing message, and the file is refused before any
// operator sees it. This changes one field, and writes the lengths around it anew.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace {

constexpr uint64_t kVarint = 0, kFixed32 = 5, kBytes = 2;

struct Field {
  uint64_t tag = 0;
  uint64_t number = 0;
  std::string bytes;

  uint64_t type() const { return tag & 7; }
};

std::optional<uint64_t> take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest[0]);
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

void put_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

/// Empty if the bytes are no message.
std::vector<Field> parse(std::string_view rest) {
  std::vector<Field> fields;
  while (!rest.empty()) {
    Field& field = fields.emplace_back(take_varint(rest).value_or(0));
    const auto number = field.type() == kFixed32 ? 4 : take_varint(rest);
    if (field.tag < 8 || !number) return {};
    field.number = *number;
    if (field.type() == kVarint) continue;
    if ((field.type() != kBytes && field.type() != kFixed32) || *number > rest.size()) return {};
    field.bytes = rest.substr(0, *number);
    rest.remove_prefix(*number);
  }
  return fields;
}

std::string serialize(const std::vector<Field>& fields) {
  std::string out;
  for (const Field& field : fields) {
    put_varint(out, field.tag);
    if (field.type() != kFixed32) put_varint(out, field.type() == kVarint ? field.number : field.bytes.size());
    out += field.bytes;
  }
  return out;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void mutate(std::string& bytes) {
    std::vector<Field> fields = parse(bytes);
    if (fields.empty() || one_in(50)) return mutate_data(bytes);
    // The longer of two, since most of what matters lies deep.
    const auto at = std::max(fields.begin() + below(fields.size()), fields.begin() + below(fields.size()),
                             [](auto a, auto b) { return a->bytes.size() < b->bytes.size(); });
    if (one_in(20)) {
      fields.erase(at);
    } else if (one_in(20)) {
      fields.push_back(Field(*at));
    } else if (at->type() == kVarint) {
      at->number = telling_number(at->number);
    } else if (at->type() == kBytes) {
      mutate(at->bytes);
    } else {
      at->bytes[below(at->bytes.size())] = static_cast<char>(random_());
    }
    bytes = serialize(fields);
  }

 private:
  size_t below(size_t end) { return random_() % end; }
  bool one_in(size_t count) { return below(count) == 0; }

  uint64_t telling_number(uint64_t old) {
    const uint64_t power = uint64_t{1} << below(64);
    const std::array<uint64_t, 9> numbers{0,     old + 1,   old - 1, below(24), -below(4),
                                          power, power - 1, -power,  INT64_MAX};
    return numbers.at(below(numbers.size()));
  }

  void mutate_data(std::string& bytes) {
    if (const size_t size = bytes.size(); size > 0 && size % sizeof(int64_t) == 0 && one_in(2)) {
      char* const element = &bytes[below(size / sizeof(int64_t)) * sizeof(int64_t)];
      uint64_t number = 0;
      std::memcpy(&number, element, sizeof number);
      number = telling_number(number);
      std::memcpy(element, &number, sizeof number);
    } else {
      bytes.resize(size + (size == 0 || one_in(2) ? 16 : 0));
      bytes.resize(LLVMFuzzerMutate(bytes.data(), size, bytes.size()));
    }
  }

  std::mt19937_64 random_;
};

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  std::string bytes(data, size);
  Mutator(seed).mutate(bytes);
  return bytes.copy(data, most);
}
