#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace hotgraph {

inline constexpr int kMaxRank = 12;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

/// Up to kMaxRank integers, held inline: a shape, strides or an order of axes. More is an UnsupportedError.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }
  static Dims filled(int count, int64_t value);
  /// 0, 1, ..., count - 1
  static Dims axes(int count);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return begin() + size_; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return begin() + size_; }
  /// A negative index counts from the end.
  int64_t& operator[](int64_t i) { return begin()[i < 0 ? i + size_ : i]; }
  int64_t operator[](int64_t i) const { return begin()[i < 0 ? i + size_ : i]; }

  void push_back(int64_t value) {
    if (size_ == kMaxRank) too_many();
    begin()[size_++] = value;
  }
  void insert(int position, int64_t value);
  void erase(int position);
  /// The entries in [first, last).
  Dims sub(int first, int last) const { return Dims(std::span(begin() + first, begin() + last)); }
  /// Entry i of the result is entry order[i] of this.
  Dims permuted(const Dims& order) const;
  std::vector<int64_t> vector() const { return {begin(), end()}; }

  friend Dims operator+(Dims a, const Dims& b) {
    for (const int64_t value : b) a.push_back(value);
    return a;
  }
  friend bool operator==(const Dims& a, const Dims& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

 private:
  [[noreturn]] static void too_many();
  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
};

using Shape = Dims;
using Strides = Dims;

/// "[1, 3, 224]"
void append(std::string& out, const Dims& dims);

template <class T>
constexpr T ceil_div(T a, std::type_identity_t<T> b) {
  return (a + b - 1) / b;
}
template <class T>
constexpr T round_up(T a, std::type_identity_t<T> b) {
  return ceil_div(a, b) * b;
}

/// Throws InputError if a size is negative, or if the sizes that are not zero multiply to more than kMaxElements.
int64_t element_count(const Shape& shape);
/// An axis in [-rank, rank) as one in [0, rank). Throws InputError for any other.
int normalize_axis(int64_t axis, int rank);
/// NumPy's rule. Throws InputError if the shapes do not broadcast.
Shape broadcast_shapes(const Shape& a, const Shape& b);
Dims inverse_order(const Dims& order);

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  int rank() const { return shape.size(); }
  int64_t count() const { return element_count(shape); }
  size_t bytes() const { return static_cast<size_t>(count()) * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// "float32[1, 3, 224]"
void append(std::string& out, const TensorType& type);

}  // namespace hotgraph
