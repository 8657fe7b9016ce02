#include "formats/onnx/tensors.h"
#include <utility>

#include <array>
#include <charconv>
#include <cstring>

#include "base/mapped_file.h"
#include "base/text.h"
#include "formats/context.h"
#include "formats/onnx/wire.h"
#include "formats/sniff.h"
#include "formats/stored_tensor.h"

namespace hotgraph::onnx {
namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype = std::nullopt;
};

// Indexed by TensorProto.DataType.
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"undefined"},
    {"float32", DType::F32},
    {"uint8", DType::U8},
    {"int8", DType::I8},
    {"uint16", DType::U16},
    {"int16", DType::I16},
    {"int32", DType::I32},
    {"int64", DType::I64},
    {"string"},
    {"bool", DType::Bool},
    {"float16", DType::F16},
    {"float64", DType::F64},
    {"uint32", DType::U32},
    {"uint64", DType::U64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::BF16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
    {"float6e2m3"},
    {"float6e3m2"},
});

bool is_listed(int64_t code) { return code >= 0 && code < std::ssize(kElementTypes); }

/// The repeated field that holds the elements of a tensor without raw data.
struct TypedField {
  uint64_t number;
  WireType element;
};

TypedField typed_field(DType dtype) {
  switch (dtype) {
    case DType::F32: return {4, WireType::Fixed32};
    case DType::F64: return {10, WireType::Fixed64};
    case DType::I64: return {7, WireType::Varint};
    case DType::U32:
    case DType::U64: return {11, WireType::Varint};
    default: return {5, WireType::Varint};
  }
}

template <class Take>
void for_each_element(std::string_view message, DType dtype, Take take) {
  const TypedField typed = typed_field(dtype);
  for (Fields field(message); field.next();) {
    if (field.number() == typed.number) field.for_each(typed.element, take);
  }
}

HostTensor decode_typed(const TensorType& type, std::string_view message) {
  HostTensor tensor = HostTensor::allocate(type);
  const size_t size = size_of(type.dtype);
  std::byte* next = tensor.data;
  for_each_element(message, type.dtype, [&](uint64_t bits) {
    if (type.dtype == DType::Bool) bits = bits != 0;
    std::memcpy(next, &bits, size);
    next += size;
  });
  return tensor;
}

HostTensor decode_raw(const TensorType& type, const Blob& raw, bool is_mapped) {
  constexpr size_t kLeastReleasedBytes = 64 << 10;
  if (type.dtype == DType::Bool) {
    // Kernels count on a bool being 0 or 1.
    HostTensor tensor = HostTensor::allocate(type);
    std::ranges::transform(raw.bytes, tensor.as<bool>(), [](char byte) { return byte != 0; });
    return tensor;
  }
  auto* data = reinterpret_cast<std::byte*>(const_cast<char*>(raw.bytes.data()));
  HostTensor stored{type, row_major(type.shape), data, raw.owner};
  // Once a weight has been packed, its pages of the file would only double its share of resident memory.
  if (is_mapped && raw.bytes.size() >= kLeastReleasedBytes) {
    stored.owner.reset(data, [raw](const std::byte* start) { release_pages({start, raw.bytes.size()}); });
  }
  const bool is_aligned = reinterpret_cast<uintptr_t>(data) % size_of(type.dtype) == 0;
  return is_aligned ? stored : HostTensor::copy_of(type, data, stored.strides);
}

/// Small tensors are read on every trace, so they are decoded once.
ConstantPtr weight_from(const TensorType& type, std::function<HostTensor()> decode) {
  return type.count() <= Constant::kSmall ? resident_weight(decode()) : Constant::weight(type, std::move(decode));
}

uint64_t parse_size(std::string_view key, std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail<ModelError>("the ", key, " of its external data is ", quote(text), ", which is not a number of bytes");
  }
  return value;
}

}  // namespace

Blob Blob::map(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  return {{reinterpret_cast<const char*>(file->bytes().data()), file->bytes().size()}, file, file};
}

std::optional<DType> element_type(int64_t code) { return is_listed(code) ? kElementTypes[code].dtype : std::nullopt; }

std::string describe_element_type(int64_t code) {
  return cat("the element type ", is_listed(code) ? cat(kElementTypes[code].name) : cat("numbered ", code));
}

ConstantPtr resident_weight(const HostTensor& value) {
  return Constant::weight(value, [value] { return value; });
}

struct TensorReader::Header {
  std::string_view name;
  int64_t code = 0;
  Shape shape;
  std::optional<std::string_view> raw;
  std::string_view packed_floats;
  bool external = false;
  std::string_view location, offset = "0";
  std::optional<std::string_view> length;

  explicit Header(std::string_view message) {
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1:
          field.for_each(WireType::Varint, [&](uint64_t size) { shape.push_back(static_cast<int64_t>(size)); });
          break;
        case 2: code = field.integer(); break;
        case 4: packed_floats = field.is_packed() ? field.bytes() : ""; break;
        case 8: name = field.bytes(); break;
        case 9: raw = field.bytes(); break;
        case 13: read_external_entry(field.bytes()); break;
        case 14: external = field.integer() == 1; break;
        default: break;
      }
    }
  }

  void read_external_entry(std::string_view message) {
    std::string_view key, value;
    for (Fields field(message); field.next();) {
      if (field.number() == 1) key = field.bytes();
      if (field.number() == 2) value = field.bytes();
    }
    if (key == "location") location = value;
    if (key == "offset") offset = value;
    if (key == "length") length = value;
  }
};

TensorProto TensorReader::read(std::string_view message) {
  const Header header(message);
  const std::optional<DType> dtype = element_type(header.code);
  try {
    if (dtype) return {header.name, weight(header, *dtype, message), {}};
    const NarrowType* narrow = narrow_type(header.code);
    return {header.name, nullptr, describe_element_type(header.code), header.code,
            narrow ? carried_weight(header, *narrow, message) : nullptr};
  } catch (const Error&) {
    rethrow_in(cat("tensor ", quote(header.name)), Blame::Model);
  }
}

ConstantPtr TensorReader::weight(const Header& header, DType dtype, std::string_view message) {
  const TensorType type{dtype, header.shape};
  const size_t size = type.bytes();
  Blob raw{{}, owner_};
  if (header.external) {
    raw = external_data(header, size);
  } else if (header.raw) {
    raw.bytes = *header.raw;
    if (raw.bytes.size() != size) fail<ModelError>(type, " takes ", size, " bytes, but it has ", raw.bytes.size());
  } else if (dtype == DType::F32 && header.packed_floats.size() == size) {
    raw.bytes = header.packed_floats;
  } else {
    int64_t count = 0;
    for_each_element(message, dtype, [&](uint64_t) { ++count; });
    if (count != type.count()) fail<ModelError>(type, " takes ", type.count(), " elements, but it has ", count);
    return weight_from(type, [type, blob = Blob{message, owner_}] { return decode_typed(type, blob.bytes); });
  }
  return weight_from(type, [type, raw, is_mapped = folder_.has_value()] { return decode_raw(type, raw, is_mapped); });
}

ConstantPtr TensorReader::carried_weight(Header header, const NarrowType& narrow, std::string_view message) {
  const Shape shape = std::exchange(header.shape, {ceil_div(element_count(header.shape) * narrow.bits, 8)});
  return weight_from({narrow.carrier, shape}, [&narrow, shape, bytes = weight(header, DType::U8, message)] {
    return narrow.unpack(bytes->host(), shape);
  });
}

Blob TensorReader::external_data(const Header& header, size_t size) {
  const Blob& file = external_file(header.location);
  const uint64_t offset = parse_size("offset", header.offset);
  // Some writers give a length of 0 for "as much as the tensor takes".
  if (const uint64_t length = parse_size("length", header.length.value_or("0")); length != 0 && length != size) {
    fail<ModelError>("its shape takes ", size, " bytes, but the length of its external data is ", length);
  }
  if (offset > file.bytes.size() || size > file.bytes.size() - offset) {
    const std::string_view impostor = file.bytes.size() < 4096 ? sniff(file.bytes) : "";
    fail<ModelError>("the external data file ", quote(header.location), " is cut off: ", size,
                     " bytes are needed at offset ", offset, ", but it has only ", file.bytes.size(),
                     impostor.empty() ? "" : " and seems to be ", impostor);
  }
  return {file.bytes.substr(offset, size), file.owner};
}

const Blob& TensorReader::external_file(std::string_view location) {
  if (!folder_) {
    fail<ModelError>("it is stored in the external data file ", quote(location),
                     ", which a model given as bytes cannot reach; load the model by its path");
  }
  // The location is judged as written, with no link resolved: model caches keep both files behind symlinks.
  const std::filesystem::path relative(location);
  const bool climbs = std::ranges::any_of(relative, [](const auto& part) { return part.native() == ".."; });
  if (relative.empty() || relative.is_absolute() || climbs) {
    fail<ModelError>("the external data location ", quote(location),
                     " is refused: it must be a relative path inside the model's folder");
  }
  Blob& file = files_[relative.lexically_normal()];
  try {
    if (!file.owner) file = Blob::map(*folder_ / relative);
  } catch (const ModelError& error) {
    fail<ModelError>("its external data is missing: ", error.what());
  }
  return file;
}

}  // namespace hotgraph::onnx
