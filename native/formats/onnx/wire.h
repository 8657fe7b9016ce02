#pragma once

#include <cstdint>
#include <string_view>

// The protobuf wire format. Every read is bounds-checked, and anything malformed throws ModelError.

namespace hotgraph::onnx {

enum class WireType : uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

/// Steps through the fields of one message: `for (Fields field(message); field.next();) switch (field.number())`.
class Fields {
 public:
  /// A field that runs past the end of a whole file shows that it was cut off; anywhere else, that it is damaged.
  enum class Extent : uint8_t { Message, File };

  explicit Fields(std::string_view message, Extent extent = Extent::Message) : rest_(message), extent_(extent) {}

  bool next();

  uint64_t number() const { return number_; }
  bool is_packed() const { return type_ == WireType::Bytes; }
  int64_t integer() const { return static_cast<int64_t>(bits(WireType::Varint)); }
  float real() const;
  /// A string or a nested message.
  std::string_view bytes() const;

  /// Calls `take` with the bits of each number in this part of a repeated field, whether or not it is packed.
  template <class Take>
  void for_each(WireType element, Take take) const {
    if (!is_packed()) return take(bits(element));
    for (Fields packed(bytes_); !packed.rest_.empty();) take(packed.read_number(element));
  }

 private:
  uint64_t bits(WireType expected) const;
  void expect(WireType expected) const;
  uint64_t read_number(WireType type);
  uint64_t read_varint();
  std::string_view read_bytes(uint64_t count);

  std::string_view rest_;
  Extent extent_;
  uint64_t number_ = 0;
  WireType type_ = WireType::Varint;
  uint64_t bits_ = 0;
  std::string_view bytes_;
};

}  // namespace hotgraph::onnx
