#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/host_tensor.h"
#include "base/mapped_file.h"
#include "base/quant.h"

namespace hotgraph {

/// An 8-bit float by its bits of exponent and mantissa. E4M3 has no infinities.
enum class Float8 : uint8_t { None, E4M3, E5M2 };

/// A row-major tensor that lies in a mapped file, at any alignment. It keeps the mapping alive.
struct StoredTensor {
  Shape shape;              ///< In elements, outermost axis first.
  DType dtype = DType::U8;  ///< U8 for a block format.
  Quant format = Quant::None;
  std::shared_ptr<const MappedFile> file;
  const std::byte* data = nullptr;
  Float8 float8 = Float8::None;  ///< With one, the type is U8.

  /// The type of load(). With a block format, its last axis counts bytes.
  TensorType type() const;
  /// Points it at an offset in a part of a file. Throws ModelError if it would end beyond that part.
  void place(std::shared_ptr<const MappedFile> in, std::span<const std::byte> part, uint64_t offset);
  /// A part of the first axis. That must not be the axis along which blocks run.
  StoredTensor rows(int64_t first, int64_t count) const;

  /// A view of the mapping, or a copy if the data is not aligned. The pages leave memory with the view's last copy.
  HostTensor load() const;
  /// A float tensor or one in a block format, as float32.
  HostTensor load_floats() const;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// Throws ModelError if the name is taken.
void add_tensor(StoredTensors& tensors, std::string_view name, StoredTensor tensor);
/// Throws ModelError if two tensors of one file share bytes, which would let a small file claim any amount of memory.
void check_disjoint(const StoredTensors& tensors);

/// Takes the pages under these bytes of a mapped file out of resident memory. They come back if they are read again.
void release_pages(std::span<const std::byte> bytes);

}  // namespace hotgraph
