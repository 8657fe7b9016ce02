#include "formats/onnx/wire.h"

#include <bit>
#include <cstring>

#include "base/text.h"

namespace hotgraph::onnx {

static_assert(std::endian::native == std::endian::little, "numbers and tensors are read as they lie in the file");

bool Fields::next() {
  if (rest_.empty()) return false;
  const uint64_t tag = read_varint();
  number_ = tag >> 3;
  type_ = static_cast<WireType>(tag & 7);
  if (number_ == 0) fail<ModelError>("the file is damaged: it has a field numbered 0");
  if (type_ == WireType::Bytes) {
    bytes_ = read_bytes(read_varint());
  } else {
    bits_ = read_number(type_);
  }
  return true;
}

float Fields::real() const { return std::bit_cast<float>(static_cast<uint32_t>(bits(WireType::Fixed32))); }

std::string_view Fields::bytes() const {
  expect(WireType::Bytes);
  return bytes_;
}

uint64_t Fields::bits(WireType expected) const {
  expect(expected);
  return bits_;
}

void Fields::expect(WireType expected) const {
  if (type_ != expected) fail<ModelError>("the file is damaged: field ", number_, " has the wrong encoding");
}

uint64_t Fields::read_number(WireType type) {
  if (type == WireType::Varint) return read_varint();
  if (type != WireType::Fixed32 && type != WireType::Fixed64) {
    fail<ModelError>("the file is damaged: field ", number_, " has an unknown encoding");
  }
  const std::string_view bytes = read_bytes(type == WireType::Fixed32 ? 4 : 8);
  uint64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

uint64_t Fields::read_varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(read_bytes(1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail<ModelError>("the file is damaged: a number is longer than ten bytes");
}

std::string_view Fields::read_bytes(uint64_t count) {
  if (count > rest_.size()) {
    if (extent_ == Extent::Message) fail<ModelError>("the file is damaged: a field runs past the end of its message");
    fail<ModelError>("the file is cut off: it is at least ", count - rest_.size(),
                     " bytes short (was the download interrupted?)");
  }
  const std::string_view bytes = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return bytes;
}

}  // namespace hotgraph::onnx
