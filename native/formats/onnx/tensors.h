#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/mapped_file.h"
#include "formats/onnx/narrow_types.h"
#include "ir/constant.h"

namespace hotgraph::onnx {

/// Bytes, and what keeps them alive.
struct Blob {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  std::shared_ptr<const MappedFile> file{};  ///< Null for bytes in memory.

  static Blob map(const std::filesystem::path& path);
};

/// The type that a TensorProto.DataType stands for, if hotgraph has it.
std::optional<DType> element_type(int64_t code);
/// "the element type float8e4m3fn"
std::string describe_element_type(int64_t code);

struct TensorProto {
  std::string_view name;
  ConstantPtr value;
  std::string lacking;  ///< Why there is no value: what hotgraph would have to support.
  /// For a narrow type, its code, and the value in the carrier type. See admit_narrow_tensors().
  int64_t code = 0;
  ConstantPtr carried = nullptr;
};

/// A weight whose elements are already in memory.
ConstantPtr resident_weight(const HostTensor& value);

/// Turns the tensors of one model into weights. Sizes are checked at once; elements stay in the file until needed.
class TensorReader {
 public:
  /// `folder` is where external data lies. A model that came as bytes has none.
  TensorReader(std::shared_ptr<const void> owner, std::optional<std::filesystem::path> folder)
      : owner_(std::move(owner)), folder_(std::move(folder)) {}

  TensorProto read(std::string_view message);
  const std::map<std::filesystem::path, Blob>& external_files() const { return files_; }

 private:
  struct Header;
  ConstantPtr weight(const Header& header, DType dtype, std::string_view message);
  ConstantPtr carried_weight(Header header, const NarrowType& narrow, std::string_view message);
  Blob external_data(const Header& header, size_t size);
  const Blob& external_file(std::string_view location);

  std::shared_ptr<const void> owner_;
  std::optional<std::filesystem::path> folder_;
  std::map<std::filesystem::path, Blob> files_;
};

}  // namespace hotgraph::onnx
