#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "formats/sniff.h"
#include "hotgraph/detail/trace.h"
#include "runtime/tensor.h"

namespace hotgraph::detail {
namespace {

/// E5M2 is the upper byte of a float16. E4M3's fields fit into a float16's, whose exponent is then 8 too low.
uint16_t widen(uint8_t bits, Float8 kind) {
  if (kind == Float8::E5M2) return static_cast<uint16_t>(bits << 8);
  const int sign = (bits & 0x80) << 8;
  const int magnitude = bits & 0x7f;
  if (magnitude == 0x7f) return static_cast<uint16_t>(sign | 0x7e00);
  return float_to_f16(256 * f16_to_float(static_cast<uint16_t>(sign | magnitude << 7)));
}

HostTensor load(const StoredTensor& tensor) {
  tensor.file->require_unchanged();
  HostTensor stored = tensor.load();
  if (tensor.float8 == Float8::None) return stored;
  std::array<uint16_t, 256> table{};
  for (size_t bits = 0; bits < table.size(); ++bits) table.at(bits) = widen(static_cast<uint8_t>(bits), tensor.float8);
  HostTensor wide = HostTensor::allocate({DType::F16, stored.shape});
  std::transform(stored.as<uint8_t>(), stored.as<uint8_t>() + stored.count(), wide.as<uint16_t>(),
                 [&](uint8_t bits) { return table[bits]; });
  return wide;
}

DType element_type(const StoredTensor& tensor) {
  if (tensor.format != Quant::None) return DType::F32;
  return tensor.float8 != Float8::None ? DType::F16 : tensor.dtype;
}

}  // namespace

std::vector<HostWeight> read_weights(const std::filesystem::path& path) {
  const bool is_gguf = path.extension() == ".gguf" || text_of(MappedFile(path).bytes()).starts_with("GGUF");
  std::vector<HostWeight> weights;
  const StoredTensors tensors = is_gguf ? read_gguf(path).tensors : read_safetensors(path, true);
  for (const auto& [name, tensor] : tensors) {
    weights.push_back({name, element_type(tensor), tensor.shape.vector(), static_cast<uint8_t>(tensor.format),
                       [stored = tensor] { return to_array(load(stored)); }});
  }
  return weights;
}

}  // namespace hotgraph::detail
