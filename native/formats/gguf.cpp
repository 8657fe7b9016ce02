#include "formats/gguf.h"

#include <cstring>

#include "base/text.h"
#include "formats/context.h"
#include "formats/sniff.h"

namespace hotgraph {
namespace {

/// Far beyond any real file. They keep a damaged length in a large file from becoming a large allocation.
constexpr uint64_t kMaxEntries = 1 << 22;
constexpr uint64_t kMaxNameBytes = 65535;
constexpr uint64_t kMaxStringBytes = 1 << 27;

constexpr uint32_t kStringType = 8, kArrayType = 9;

struct NumberType {
  uint32_t code;
  DType dtype;
};
constexpr auto kValueTypes = std::to_array<NumberType>({{0, DType::U8},
                                                        {1, DType::I8},
                                                        {2, DType::U16},
                                                        {3, DType::I16},
                                                        {4, DType::U32},
                                                        {5, DType::I32},
                                                        {6, DType::F32},
                                                        {7, DType::Bool},
                                                        {10, DType::U64},
                                                        {11, DType::I64},
                                                        {12, DType::F64}});
constexpr auto kTensorTypes = std::to_array<NumberType>({{0, DType::F32},
                                                         {1, DType::F16},
                                                         {24, DType::I8},
                                                         {25, DType::I16},
                                                         {26, DType::I32},
                                                         {27, DType::I64},
                                                         {28, DType::F64},
                                                         {30, DType::BF16}});

constexpr std::array kBlockFormats = {
#define X(name, number, elements, bytes) Quant::name,
    HOTGRAPH_QUANT_FORMATS(X)
#undef X
};

struct NamedType {
  uint32_t code;
  std::string_view name;
};
constexpr auto kUnsupportedTypes = std::to_array<NamedType>({{9, "Q8_1"},
                                                             {15, "Q8_K"},
                                                             {16, "IQ2_XXS"},
                                                             {17, "IQ2_XS"},
                                                             {18, "IQ3_XXS"},
                                                             {19, "IQ1_S"},
                                                             {21, "IQ3_S"},
                                                             {22, "IQ2_S"},
                                                             {29, "IQ1_M"},
                                                             {34, "TQ1_0"},
                                                             {35, "TQ2_0"},
                                                             {39, "MXFP4"},
                                                             {40, "NVFP4"},
                                                             {41, "Q1_0"}});

/// Reads a header from front to back.
class Cursor {
 public:
  explicit Cursor(std::span<const std::byte> bytes) : bytes_(bytes) {}

  size_t position() const { return position_; }

  std::span<const std::byte> take(uint64_t count) {
    if (count > bytes_.size() - position_) {
      fail<ModelError>("the file is cut off: ", count, " bytes are needed at offset ", position_, ", but it has only ",
                       bytes_.size());
    }
    position_ += count;
    return bytes_.subspan(position_ - count, count);
  }

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  uint64_t count(std::string_view what, uint64_t most) {
    const auto value = read<uint64_t>();
    if (value > most) fail<ModelError>("the file is damaged: it claims ", value, ' ', what);
    return value;
  }

  std::string_view name() { return text_of(take(count("bytes for a name", kMaxNameBytes))); }
  std::string string() { return std::string(text_of(take(count("bytes for a string", kMaxStringBytes)))); }

 private:
  std::span<const std::byte> bytes_;
  size_t position_ = 0;
};

DType value_type(uint32_t code) {
  if (code == kArrayType) fail<UnsupportedError>("arrays of arrays are not supported");
  const auto* row = std::ranges::find(kValueTypes, code, &NumberType::code);
  if (row == kValueTypes.end()) fail<ModelError>("its value has the unknown type ", code);
  return row->dtype;
}

template <class T>
std::vector<T> read_numbers(Cursor& in, DType dtype, uint64_t count, T Scalar::* field) {
  const std::byte* data = in.take(count * size_of(dtype)).data();
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = load_scalar(data + i * size_of(dtype), dtype).*field;
  return values;
}

MetadataValue read_array(Cursor& in) {
  const auto code = in.read<uint32_t>();
  const uint64_t count = in.count("entries for an array", kMaxEntries);
  if (code == kStringType) {
    std::vector<std::string> strings;
    while (strings.size() < count) strings.push_back(in.string());
    return strings;
  }
  const DType dtype = value_type(code);
  if (is_float(dtype)) return read_numbers(in, dtype, count, &Scalar::real);
  return read_numbers(in, dtype, count, &Scalar::integer);
}

MetadataValue read_value(Cursor& in) {
  const auto code = in.read<uint32_t>();
  if (code == kStringType) return in.string();
  if (code == kArrayType) return read_array(in);
  const DType dtype = value_type(code);
  const Scalar scalar = load_scalar(in.take(size_of(dtype)).data(), dtype);
  if (dtype == DType::Bool) return scalar.integer != 0;
  if (is_float(dtype)) return scalar.real;
  return scalar.integer;
}

Metadata read_metadata(Cursor& in, uint64_t count) {
  Metadata metadata;
  while (metadata.size() < count) {
    const std::string_view key = in.name();
    try {
      if (!metadata.emplace(key, read_value(in)).second) fail<ModelError>("it appears twice");
    } catch (const Error&) {
      rethrow_in(cat("the key ", quote(key.substr(0, 128))), Blame::Model);
    }
  }
  return metadata;
}

int64_t integer_at(const Metadata& metadata, std::string_view key, int64_t otherwise) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return otherwise;
  const auto* value = std::get_if<int64_t>(&found->second);
  if (value == nullptr) fail<ModelError>(key, " must be an integer");
  return *value;
}

void set_type(StoredTensor& tensor, uint32_t code) {
  if (const auto* row = std::ranges::find(kTensorTypes, code, &NumberType::code); row != kTensorTypes.end()) {
    tensor.dtype = row->dtype;
    return;
  }
  for (const Quant format : kBlockFormats) {
    const QuantInfo info = info_of(format);
    if (static_cast<uint32_t>(info.gguf_type) != code) continue;
    if (tensor.shape.empty() || tensor.shape[-1] % info.block_elements != 0) {
      fail<ModelError>("its shape ", tensor.shape, " has rows that are not whole ", info.name, " blocks of ",
                       info.block_elements);
    }
    tensor.format = format;
    return;
  }
  const auto* known = std::ranges::find(kUnsupportedTypes, code, &NamedType::code);
  if (known == kUnsupportedTypes.end()) fail<UnsupportedError>("it has the unknown type ", code);
  fail<UnsupportedError>("its type ", known->name, " is not supported");
}

struct TensorEntry {
  std::string_view name;
  StoredTensor tensor;
  uint64_t offset = 0;

  std::string label() const { return cat("the tensor ", quote(name.substr(0, 128))); }
};

TensorEntry read_tensor_entry(Cursor& in) {
  TensorEntry entry{in.name(), {}};
  try {
    const auto rank = in.read<uint32_t>();
    if (rank > kMaxRank) fail<ModelError>("it claims ", rank, " axes");
    // The file lists the innermost axis first.
    for (uint32_t axis = 0; axis < rank; ++axis) entry.tensor.shape.insert(0, in.read<int64_t>());
    element_count(entry.tensor.shape);
    set_type(entry.tensor, in.read<uint32_t>());
    entry.offset = in.read<uint64_t>();
  } catch (const Error&) {
    rethrow_in(entry.label(), Blame::Model);
  }
  return entry;
}

void check_opening(Cursor& in, std::string_view text) {
  constexpr std::string_view kMagic = "GGUF";
  if (text.empty() || !kMagic.starts_with(text.substr(0, kMagic.size()))) refuse_as("a GGUF file", text);
  in.take(kMagic.size());
  const auto version = in.read<uint32_t>();
  if (version == 2U << 24 || version == 3U << 24) fail<UnsupportedError>("big-endian GGUF files are not supported");
  if (version != 2 && version != 3) fail<UnsupportedError>("GGUF version ", version, " is not supported, only 2 and 3");
}

Gguf parse(const std::shared_ptr<const MappedFile>& file) {
  const std::span<const std::byte> bytes = file->bytes();
  Cursor in(bytes);
  check_opening(in, text_of(bytes));
  const uint64_t tensor_count = in.count("tensors", kMaxEntries);
  Gguf gguf{read_metadata(in, in.count("keys", kMaxEntries)), {}};
  std::vector<TensorEntry> entries;
  while (entries.size() < tensor_count) {
    entries.push_back(read_tensor_entry(in));
    if (entries.back().name.empty()) fail<ModelError>("the file is damaged: tensor ", entries.size(), " has no name");
  }

  const int64_t stated = integer_at(gguf.metadata, "general.alignment", 32);
  if (stated < 1 || stated > UINT32_MAX) fail<ModelError>("general.alignment cannot be ", stated);
  const auto alignment = static_cast<size_t>(stated);
  const auto data = bytes.subspan(std::min(round_up(in.position(), alignment), bytes.size()));
  for (TensorEntry& entry : entries) {
    try {
      if (entry.offset % alignment != 0) {
        fail<ModelError>("its offset ", entry.offset, " is not a multiple of the alignment ", alignment);
      }
      entry.tensor.place(file, data, entry.offset);
    } catch (const Error&) {
      rethrow_in(entry.label(), Blame::Model);
    }
    add_tensor(gguf.tensors, entry.name, std::move(entry.tensor));
  }
  check_disjoint(gguf.tensors);
  release_pages(bytes.first(in.position()));
  return gguf;
}

/// One file, and its place in a model that may have several.
struct Part {
  Gguf contents;
  int64_t index = 0, count = 0, model_tensors = 0;
};

Part read_part(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  try {
    Part part{parse(file)};
    const Metadata& metadata = part.contents.metadata;
    part.index = integer_at(metadata, "split.no", 0);
    part.count = std::max<int64_t>(integer_at(metadata, "split.count", 1), 1);
    part.model_tensors = integer_at(metadata, "split.tensors.count", -1);
    if (part.index < 0 || part.index >= part.count) {
      fail<ModelError>("split.no is ", part.index, ", but split.count is ", part.count);
    }
    return part;
  } catch (const Error&) {
    rethrow_in(printable(path.native()), Blame::Model);
  }
}

/// "-00001-of-00003.gguf"
std::string part_suffix(int64_t index, int64_t count) {
  const auto padded = [](int64_t number) {
    const std::string digits = cat(number);
    return std::string(5 - std::min<size_t>(digits.size(), 5), '0') + digits;
  };
  return cat('-', padded(index + 1), "-of-", padded(count), ".gguf");
}

Gguf join_parts(std::string_view path, const Part& given) {
  const std::string suffix = part_suffix(given.index, given.count);
  if (!path.ends_with(suffix)) {
    fail<ModelError>("this is one of ", given.count, " shards, and the others can be found only if its name ends in ",
                     suffix);
  }
  path.remove_suffix(suffix.size());
  Gguf whole;
  for (int64_t index = 0; index < given.count; ++index) {
    const std::string name = cat(path, part_suffix(index, given.count));
    if (std::error_code ignored; !std::filesystem::exists(name, ignored)) {
      fail<ModelError>("the shard ", quote(name), " is missing");
    }
    Part part = index == given.index ? given : read_part(name);
    if (part.index != index || part.count != given.count) {
      fail<ModelError>(quote(name), " says that it is shard ", part.index + 1, " of ", part.count);
    }
    if (index == 0) whole.metadata = std::move(part.contents.metadata);
    for (auto& [key, tensor] : part.contents.tensors) add_tensor(whole.tensors, key, std::move(tensor));
  }
  if (given.model_tensors >= 0 && given.model_tensors != std::ssize(whole.tensors)) {
    fail<ModelError>("split.tensors.count is ", given.model_tensors, ", but the shards hold ", whole.tensors.size());
  }
  return whole;
}

}  // namespace

Gguf read_gguf(const std::filesystem::path& path) {
  Part given = read_part(path);
  if (given.count == 1) return std::move(given.contents);
  try {
    return join_parts(path.native(), given);
  } catch (const Error&) {
    rethrow_in(printable(path.native()), Blame::Model);
  }
}

}  // namespace hotgraph
