#include "base/shape.h"

#include "base/text.h"

namespace hotgraph {

Dims Dims::filled(int count, int64_t value) {
  Dims dims;
  for (int i = 0; i < count; ++i) dims.push_back(value);
  return dims;
}

Dims Dims::axes(int count) {
  Dims dims;
  for (int i = 0; i < count; ++i) dims.push_back(i);
  return dims;
}

void Dims::insert(int position, int64_t value) {
  push_back(value);
  std::rotate(begin() + position, end() - 1, end());
}

void Dims::erase(int position) {
  std::copy(begin() + position + 1, end(), begin() + position);
  --size_;
}

Dims Dims::permuted(const Dims& order) const {
  Dims dims;
  for (const int64_t axis : order) dims.push_back((*this)[axis]);
  return dims;
}

void Dims::too_many() { fail<UnsupportedError>("a tensor has more than ", kMaxRank, " axes"); }

void append(std::string& out, const Dims& dims) { out += cat('[', join(dims), ']'); }
void append(std::string& out, const TensorType& type) { out += cat(type.dtype, type.shape); }

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail<InputError>("the shape ", shape, " has a negative size");
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, size, &count) || count > kMaxElements) {
      fail<InputError>("the shape ", shape, " has too many elements");
    }
  }
  return empty ? 0 : count;
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail<InputError>("axis ", axis, " is out of range for a tensor of rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (int i = 1; i <= std::min(a.size(), b.size()); ++i) {
    if (a[-i] != b[-i] && a[-i] != 1 && b[-i] != 1) fail<InputError>("shapes ", a, " and ", b, " do not broadcast");
    result[-i] = a[-i] == 1 ? b[-i] : a[-i];
  }
  return result;
}

Dims inverse_order(const Dims& order) {
  Dims inverse = order;
  for (int i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return inverse;
}

}  // namespace hotgraph
