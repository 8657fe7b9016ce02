#include "formats/stored_tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"

namespace hotgraph {

TensorType StoredTensor::type() const {
  TensorType type{dtype, shape};
  if (format != Quant::None) type.shape[-1] = row_bytes(format, shape[-1]);
  return type;
}

void StoredTensor::place(std::shared_ptr<const MappedFile> in, std::span<const std::byte> part, uint64_t offset) {
  const size_t size = type().bytes();
  if (offset > part.size() || size > part.size() - offset) {
    fail<ModelError>("the file is cut off: ", size, " bytes are needed at offset ", offset,
                     " of its data, which has only ", part.size());
  }
  file = std::move(in);
  data = part.data() + offset;
}

StoredTensor StoredTensor::rows(int64_t first, int64_t count) const {
  StoredTensor part = *this;
  part.shape[0] = first;
  part.data += part.type().bytes();
  part.shape[0] = count;
  return part;
}

HostTensor StoredTensor::load() const {
  const TensorType stored = type();
  const std::shared_ptr<const void> pages(
      data, [mapping = file, bytes = std::span(data, stored.bytes())](const void*) { release_pages(bytes); });
  // Blocks hold 16-bit scales.
  const size_t alignment = format == Quant::None ? size_of(dtype) : 2;
  const Strides strides = row_major(stored.shape);
  if (reinterpret_cast<uintptr_t>(data) % alignment != 0) return HostTensor::copy_of(stored, data, strides);
  return {stored, strides, const_cast<std::byte*>(data), pages};
}

HostTensor StoredTensor::load_floats() const {
  const HostTensor stored = load();
  if (format == Quant::None) return stored.converted(DType::F32);
  HostTensor values = HostTensor::allocate({DType::F32, shape});
  dequantize(format, stored.data, values.as<float>(), values.count());
  return values;
}

void add_tensor(StoredTensors& tensors, std::string_view name, StoredTensor tensor) {
  if (!tensors.emplace(name, std::move(tensor)).second) fail<ModelError>("two tensors are named ", quote(name));
}

void check_disjoint(const StoredTensors& tensors) {
  std::multimap<const std::byte*, const StoredTensors::value_type*> by_address;
  for (const auto& entry : tensors) {
    if (entry.second.type().count() > 0) by_address.emplace(entry.second.data, &entry);
  }
  const StoredTensors::value_type* before = nullptr;
  for (const auto& [start, entry] : by_address) {
    if (before != nullptr && before->second.data + before->second.type().bytes() > start) {
      fail<ModelError>("the data of the tensors ", quote(before->first), " and ", quote(entry->first), " overlap");
    }
    before = entry;
  }
}

void release_pages(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(const_cast<std::byte*>(bytes.data() - into_page), bytes.size() + into_page, MADV_DONTNEED);
}

}  // namespace hotgraph
