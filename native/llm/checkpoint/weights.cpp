#include "llm/checkpoint/weights.h"

#include <cstring>

#include "base/text.h"

namespace hotgraph::llm {
namespace {

/// A matrix is walked in slices of about this many elements, so that only one slice of its file is resident at a time.
constexpr int64_t kSliceElements = 1 << 20;

int64_t rows_in_slice(const StoredTensor& matrix, int64_t first) {
  return std::min(ceil_div(kSliceElements, matrix.shape[1]), matrix.shape[0] - first);
}

HostTensor quantized(const StoredTensor& matrix, Quant format, const TensorType& type) {
  HostTensor blocks = HostTensor::allocate(type);
  const int64_t columns = matrix.shape[1];
  std::vector<float> row(static_cast<size_t>(columns));
  for (int64_t done = 0; done < matrix.shape[0];) {
    const HostTensor slice = matrix.rows(done, rows_in_slice(matrix, done)).load();
    for (int64_t i = 0; i < slice.shape[0]; ++i, ++done) {
      const std::byte* source = slice.data + i * columns * size_of(slice.dtype);
      if (slice.dtype != DType::F32) convert_floats(row.data(), DType::F32, source, slice.dtype, columns);
      quantize(format, slice.dtype == DType::F32 ? reinterpret_cast<const float*>(source) : row.data(),
               blocks.data + done * type.shape[1], columns);
    }
  }
  return blocks;
}

}  // namespace

StoredTensor Weights::take(std::string_view name, const Shape& shape) {
  const auto found = left_.find(name);
  if (found == left_.end()) fail<ModelError>("the tensor ", quote(name), " is missing");
  StoredTensor tensor = std::move(left_.extract(found).mapped());
  if (tensor.format == Quant::None && tensor.dtype != DType::F32 && !is_half(tensor.dtype)) {
    fail<UnsupportedError>("the tensor ", quote(name), " holds ", tensor.dtype, ", which is not supported for weights");
  }
  if (tensor.shape != shape) {
    fail<ModelError>("the tensor ", quote(name), " has the shape ", tensor.shape, ", but the settings call for ",
                     shape);
  }
  return tensor;
}

void Weights::check_all_taken() const {
  if (left_.empty()) return;
  fail<UnsupportedError>("the tensor ", quote(left_.begin()->first),
                         " has no place in the model that the settings describe",
                         left_.size() > 1 ? cat(", nor have ", left_.size() - 1, " more") : "");
}

Matrix make_matrix(const StoredTensor& stored, Quant wanted) {
  if (wanted == Quant::None || stored.format != Quant::None || stored.shape[1] % info_of(wanted).block_elements != 0) {
    return {Constant::weight(stored.type(), [stored] { return stored.load(); }), stored.format};
  }
  const TensorType type{DType::U8, {stored.shape[0], row_bytes(wanted, stored.shape[1])}};
  return {Constant::weight(type, [stored, wanted, type] { return quantized(stored, wanted, type); }), wanted};
}

ConstantPtr make_vector(const StoredTensor& stored, float offset) {
  return Constant::weight({DType::F32, stored.shape}, [stored, offset] {
    const HostTensor values = stored.load_floats();
    // A copy, because a view that stayed in use would keep the pages of its neighbours resident too.
    HostTensor result = HostTensor::allocate(values);
    for (int64_t i = 0; i < stored.shape[0]; ++i) result.as<float>()[i] = values.as<float>()[i] + offset;
    return result;
  });
}

bool same_matrix(const StoredTensor& a, const StoredTensor& b) {
  if (a.type() != b.type() || a.format != b.format) return false;
  for (int64_t done = 0; done < a.shape[0];) {
    const int64_t count = rows_in_slice(a, done);
    const HostTensor left = a.rows(done, count).load(), right = b.rows(done, count).load();
    if (std::memcmp(left.data, right.data, left.bytes()) != 0) return false;
    done += count;
  }
  return true;
}

}  // namespace hotgraph::llm
