#include "formats/safetensors.h"

#include <cstring>

#include "base/text.h"
#include "formats/context.h"
#include "formats/json.h"
#include "formats/sniff.h"

namespace hotgraph {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

struct NamedType {
  std::string_view name;
  DType dtype;
  Float8 float8 = Float8::None;
};
constexpr auto kTypes = std::to_array<NamedType>({{"BOOL", DType::Bool},
                                                  {"U8", DType::U8},
                                                  {"I8", DType::I8},
                                                  {"U16", DType::U16},
                                                  {"I16", DType::I16},
                                                  {"U32", DType::U32},
                                                  {"I32", DType::I32},
                                                  {"U64", DType::U64},
                                                  {"I64", DType::I64},
                                                  {"F8_E4M3", DType::U8, Float8::E4M3},
                                                  {"F8_E5M2", DType::U8, Float8::E5M2},
                                                  {"F16", DType::F16},
                                                  {"BF16", DType::BF16},
                                                  {"F32", DType::F32},
                                                  {"F64", DType::F64}});

template <class T>
const T& member(const Json& object, std::string_view key, std::string_view kind) {
  const Json* found = object.find(key);
  if (found == nullptr) fail<ModelError>(key, " is missing");
  if (found->as<T>() == nullptr) fail<ModelError>(key, " must be ", kind, ", but is ", *found);
  return *found->as<T>();
}

Dims sizes(const Json& entry, std::string_view key) {
  Dims dims;
  for (const Json& item : member<Json::Array>(entry, key, "a list")) {
    const auto* size = item.as<int64_t>();
    if (size == nullptr || *size < 0) fail<ModelError>(key, " holds ", item, ", which is not a size");
    dims.push_back(*size);
  }
  return dims;
}

StoredTensor read_entry(const Json& entry, const std::shared_ptr<const MappedFile>& file,
                        std::span<const std::byte> data, bool takes_float8) {
  const auto& type_name = member<std::string>(entry, "dtype", "a string");
  const auto* type = std::ranges::find(kTypes, type_name, &NamedType::name);
  if (type == kTypes.end() || (type->float8 != Float8::None && !takes_float8)) {
    fail<UnsupportedError>("its type ", quote(type_name), " is not supported");
  }
  StoredTensor tensor;
  tensor.dtype = type->dtype;
  tensor.float8 = type->float8;
  tensor.shape = sizes(entry, "shape");
  const auto size = static_cast<int64_t>(tensor.type().bytes());
  const Dims offsets = sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[1] - offsets[0] != size) {
    fail<ModelError>(tensor.type(), " takes ", size, " bytes, but its data_offsets are ", offsets);
  }
  tensor.place(file, data, offsets[0]);
  return tensor;
}

/// The JSON text that follows the 64-bit length.
std::string_view header_of(std::string_view text) {
  uint64_t length = 0;
  if (text.size() <= sizeof length) {
    fail<ModelError>(text.empty() ? "the file is empty" : "the file is cut off before its header");
  }
  std::memcpy(&length, text.data(), sizeof length);
  const std::string_view rest = text.substr(sizeof length);
  if (rest[0] != '{') refuse_as("a safetensors file", text);
  if (length > kMaxHeaderBytes) fail<ModelError>("the file is damaged: it claims ", length, " bytes for its header");
  if (length > rest.size()) {
    fail<ModelError>("the file is cut off: its header needs ", length, " bytes, but has only ", rest.size());
  }
  return rest.substr(0, length);
}

StoredTensors parse(const std::shared_ptr<const MappedFile>& file, bool takes_float8) {
  const std::string_view text = header_of(text_of(file->bytes()));
  const Json header = parse_json(text);
  const auto data = file->bytes().subspan(sizeof(uint64_t) + text.size());
  StoredTensors tensors;
  // Valid JSON that opens with a brace is an object.
  for (const auto& [name, entry] : std::get<Json::Object>(header.value)) {
    if (name == "__metadata__") continue;
    try {
      add_tensor(tensors, name, read_entry(entry, file, data, takes_float8));
    } catch (const Error&) {
      rethrow_in(cat("the tensor ", quote(name)), Blame::Model);
    }
  }
  check_disjoint(tensors);
  return tensors;
}

StoredTensors read_file(const std::filesystem::path& path, bool takes_float8) {
  const auto file = std::make_shared<const MappedFile>(path);
  try {
    return parse(file, takes_float8);
  } catch (const Error&) {
    rethrow_in(printable(path.native()), Blame::Model);
  }
}

StoredTensors read_shard(const std::filesystem::path& folder, const std::filesystem::path& name, bool takes_float8) {
  if (name.is_absolute() || std::find(name.begin(), name.end(), "..") != name.end()) {
    fail<ModelError>("the shard ", quote(name.native()), " lies outside the model's folder");
  }
  if (std::error_code ignored; !std::filesystem::exists(folder / name, ignored)) {
    fail<ModelError>("the shard ", quote(name.native()), " is missing");
  }
  return read_file(folder / name, takes_float8);
}

StoredTensors read_shards(const Json& index, const std::filesystem::path& folder, bool takes_float8) {
  std::map<std::string, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& [name, place] : member<Json::Object>(index, "weight_map", "an object")) {
    const auto* file = place.as<std::string>();
    if (file == nullptr) fail<ModelError>("the shard of ", quote(name), " must be a file name, but is ", place);
    if (!shards.contains(*file)) shards.emplace(*file, read_shard(folder, *file, takes_float8));
    const StoredTensors& shard = shards.at(*file);
    if (!shard.contains(name)) fail<ModelError>("the tensor ", quote(name), " is missing from ", quote(*file));
    add_tensor(tensors, name, shard.at(name));
  }
  // A tensor that the index leaves out is still part of the model.
  for (auto& [file, shard] : shards) tensors.merge(shard);
  return tensors;
}

}  // namespace

StoredTensors read_safetensors(const std::filesystem::path& path, bool takes_float8) {
  if (path.extension() != ".json") return read_file(path, takes_float8);
  const Json index = read_json_object(path);
  try {
    return read_shards(index, path.parent_path(), takes_float8);
  } catch (const Error&) {
    rethrow_in(printable(path.native()), Blame::Model);
  }
}

}  // namespace hotgraph
