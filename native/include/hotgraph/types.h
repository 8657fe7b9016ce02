#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "hotgraph/export.h"

namespace hotgraph {

enum class DType : uint8_t { Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64 };

/// NumPy's name for the type, such as "float32"; "bfloat16" for BF16.
HOTGRAPH_API std::string_view name_of(DType dtype);
HOTGRAPH_API size_t size_of(DType dtype);

/// The narrowest arithmetic that a session may use in place of float32. It permits and never requires.
/// FP8 is F16, and also lets products with a weight round both sides to 8-bit floats, with a scale for each row.
enum class Precision : uint8_t { Stored, TF32, F16, BF16, FP8 };

/// A declared dimension: unknown, a size, or a name such as "batch".
using Dimension = std::variant<std::monostate, int64_t, std::string>;

/// A model's input or output, as its file declares it.
struct TensorInfo {
  std::string name;
  DType dtype = DType::F32;
  std::optional<std::vector<Dimension>> shape;  ///< Empty when not even the rank is declared.
  bool has_default = false;                     ///< An input that need not be fed.
};

/// One device, usable or not. A back end with no device gives one entry under its own name.
struct DeviceInfo {
  std::string name;  ///< "cpu", "cuda:0"
  std::string description;
  bool usable = false;
  bool present = false;  ///< The hardware is there, whether or not it is usable.
  std::string reason;    ///< Why it is not usable.
};

/// Memory that the caller owns.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  ///< In elements, of any sign. Empty means row-major.
};

}  // namespace hotgraph
