// nanobind's ndarray can neither pass a stream to a producer nor set the "copied" flag, so capsules are made and read
// here. The structs are DLPack's ABI.

#include "bindings/dlpack.h"

#include <algorithm>
#include <array>
#include <string>

#include "bindings/gil.h"

namespace nb = nanobind;

namespace hotgraph::python {
namespace {

using Code = nb::dlpack::dtype_code;
using Layout = nb::dlpack::dltensor;

constexpr uint32_t kMajorVersion = 1;
constexpr uint64_t kReadOnlyFlag = 1, kCopiedFlag = 2;

struct Unversioned {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  Layout layout;
  void* context = nullptr;
  void (*deleter)(Unversioned*) = nullptr;
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";

  uint32_t major = kMajorVersion, minor = 0;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  uint64_t flags = 0;
  Layout layout{};
};

struct TypeRow {
  DType dtype;
  Code code;
};

constexpr auto kTypes = std::to_array<TypeRow>({
    {DType::Bool, Code::Bool},
    {DType::U8, Code::UInt},
    {DType::I8, Code::Int},
    {DType::U16, Code::UInt},
    {DType::I16, Code::Int},
    {DType::U32, Code::UInt},
    {DType::I32, Code::Int},
    {DType::U64, Code::UInt},
    {DType::I64, Code::Int},
    {DType::F16, Code::Float},
    {DType::BF16, Code::Bfloat},
    {DType::F32, Code::Float},
    {DType::F64, Code::Float},
});

nb::dlpack::dtype type_of(const TypeRow& row) {
  return {static_cast<uint8_t>(row.code), static_cast<uint8_t>(8 * size_of(row.dtype)), 1};
}

[[noreturn]] void refuse(const std::string& reason) { throw nb::buffer_error(reason.c_str()); }

DType read_type(nb::dlpack::dtype type) {
  for (const TypeRow& row : kTypes) {
    if (type_of(row) == type) return row.dtype;
  }
  const std::string bits = std::to_string(type.bits * type.lanes);
  if (type.code == static_cast<uint8_t>(Code::Complex)) refuse("its type is complex" + bits);
  refuse("its " + bits + "-bit type has DLPack code " + std::to_string(type.code));
}

TensorView read_layout(const Layout& layout) {
  TensorView tensor{static_cast<std::byte*>(layout.data) + layout.byte_offset,
                    read_type(layout.dtype),
                    {layout.shape, layout.shape + layout.ndim},
                    {}};
  if (layout.strides) tensor.strides.assign(layout.strides, layout.strides + layout.ndim);
  if (reinterpret_cast<uintptr_t>(tensor.data) % size_of(tensor.dtype) != 0) refuse("its elements are not aligned");
  return tensor;
}

template <class Managed>
void call_deleter(void* pointer) {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter) managed->deleter(managed);
}

/// Null unless the capsule holds a Managed that nobody has consumed.
template <class Managed>
Managed* unconsumed(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, Managed::kName)) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
}

template <class Managed>
View consume(nb::handle capsule, Managed* managed, bool read_only) {
  TensorView tensor = read_layout(managed->layout);
  if (PyCapsule_SetName(capsule.ptr(), Managed::kUsedName) != 0) throw nb::python_error();
  return {std::move(tensor), {managed, [](void* held) { release_with_gil(call_deleter<Managed>, held); }}, read_only};
}

std::vector<int64_t> row_major_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

template <class Managed>
nb::object produce(Managed header, const View& view, std::pair<int32_t, int32_t> device) {
  struct Export {
    Managed managed;
    View view;
  };
  auto held = std::make_unique<Export>(Export{header, view});
  TensorView& tensor = held->view.tensor;
  if (tensor.strides.empty()) tensor.strides = row_major_strides(tensor.shape);

  Managed& managed = held->managed;
  managed.layout.data = element_count(tensor.shape) == 0 ? nullptr : tensor.data;
  managed.layout.device = {device.first, device.second};
  managed.layout.ndim = static_cast<int32_t>(tensor.shape.size());
  managed.layout.dtype = dlpack_type(tensor.dtype);
  managed.layout.shape = tensor.shape.data();
  managed.layout.strides = tensor.strides.data();
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };

  PyObject* capsule = PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    const nb::error_scope keep_pending_error;
    if (auto* left = unconsumed<Managed>(self)) call_deleter<Managed>(left);
  });
  if (!capsule) throw nb::python_error();
  managed.context = held.release();
  return nb::steal(capsule);
}

}  // namespace

nb::dlpack::dtype dlpack_type(DType dtype) { return type_of(*std::ranges::find(kTypes, dtype, &TypeRow::dtype)); }

View view_of_capsule(nb::handle capsule) {
  if (auto* managed = unconsumed<Versioned>(capsule.ptr())) {
    if (managed->major != kMajorVersion) refuse("it uses DLPack version " + std::to_string(managed->major));
    return consume(capsule, managed, (managed->flags & kReadOnlyFlag) != 0);
  }
  if (auto* managed = unconsumed<Unversioned>(capsule.ptr())) return consume(capsule, managed, false);
  refuse("its __dlpack__ gave no unused DLPack capsule");
}

nb::object to_capsule(const View& view, std::pair<int32_t, int32_t> device, bool versioned, bool copied) {
  return versioned ? produce(Versioned{.flags = copied ? kCopiedFlag : 0}, view, device)
                   : produce(Unversioned{}, view, device);
}

}  // namespace hotgraph::python
