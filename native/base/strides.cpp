#include "base/strides.h"

#include <cstdlib>
#include <cstring>

namespace hotgraph {
namespace {

/// Sorts a few axes by falling stride, and keeps ties in order.
void sort_by_stride(Dims& axes, const Strides& strides) {
  for (int i = 1; i < axes.size(); ++i) {
    for (int j = i; j > 0 && std::abs(strides[axes[j - 1]]) < std::abs(strides[axes[j]]); --j) {
      std::swap(axes[j - 1], axes[j]);
    }
  }
}

struct Plane {
  int64_t rows, columns;
  int64_t to_row, to_column, from_row, from_column;  ///< In bytes.
};

/// In square tiles, so that a transposing copy uses whole cache lines on both sides.
template <size_t kSize>
void copy_plane(std::byte* to, const std::byte* from, const Plane plane) {
  constexpr int64_t kTile = 16;
  for (int64_t top = 0; top < plane.rows; top += kTile) {
    for (int64_t left = 0; left < plane.columns; left += kTile) {
      const int64_t bottom = std::min(top + kTile, plane.rows);
      const int64_t right = std::min(left + kTile, plane.columns);
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column) {
          std::memcpy(to + row * plane.to_row + column * plane.to_column,
                      from + row * plane.from_row + column * plane.from_column, kSize);
        }
      }
    }
  }
}

void copy_plane(std::byte* to, const std::byte* from, const Plane& plane, int64_t size) {
  if (plane.to_column == size && plane.from_column == size) {
    for (int64_t row = 0; row < plane.rows; ++row) {
      std::memcpy(to + row * plane.to_row, from + row * plane.from_row, static_cast<size_t>(plane.columns * size));
    }
    return;
  }
  switch (size) {
    case 1: copy_plane<1>(to, from, plane); break;
    case 2: copy_plane<2>(to, from, plane); break;
    case 4: copy_plane<4>(to, from, plane); break;
    default: copy_plane<8>(to, from, plane); break;
  }
}

}  // namespace

Strides row_major(const Shape& shape) {
  Strides strides = shape;
  int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

Strides dense_strides(const Shape& shape, const Dims& order) {
  return row_major(shape.permuted(order)).permuted(inverse_order(order));
}

Dims memory_order(const Shape& shape, const Strides& strides) {
  Dims moving;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != 0) moving.push_back(axis);
  }
  Dims sorted = moving;
  sort_by_stride(sorted, strides);
  Dims order = Dims::axes(shape.size());
  for (int i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
  return order;
}

Dims channels_last(int rank) {
  Dims order = Dims::axes(rank);
  order.erase(1);
  order.push_back(1);
  return order;
}

bool same_strides(const Shape& shape, const Strides& a, const Strides& b) {
  bool same = true;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return true;
    same = same && (shape[axis] == 1 || a[axis] == b[axis]);
  }
  return same;
}

std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to) {
  Strides result = row_major(to);
  if (element_count(from) <= 1) return result;
  // From the innermost axis out, each new axis is cut from a run of `left` evenly spaced elements.
  int next = from.size() - 1;
  int64_t left = 1;
  int64_t step = 1;
  for (int axis = to.size() - 1; axis >= 0; --axis) {
    while (left % to[axis] != 0) {
      if (left == 1) {
        step = strides[next];
      } else if (from[next] != 1 && strides[next] != step * left) {
        return std::nullopt;
      }
      left *= from[next--];
    }
    result[axis] = step;
    step *= to[axis];
    left /= to[axis];
  }
  return result;
}

Strides broadcast_strides(const Shape& from, const Strides& strides, const Shape& to) {
  Strides result = Dims::filled(to.size(), 0);
  for (int i = 1; i <= from.size(); ++i) {
    if (from[-i] != 1) result[-i] = strides[-i];
  }
  return result;
}

void simplify_loop(Shape& shape, std::span<Strides> operands) {
  Dims axes;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  sort_by_stride(axes, operands[0]);
  shape = shape.permuted(axes);
  for (Strides& strides : operands) strides = strides.permuted(axes);

  for (int inner = shape.size() - 1; inner > 0; --inner) {
    const auto even = [&](const Strides& strides) { return strides[inner - 1] == strides[inner] * shape[inner]; };
    if (!std::ranges::all_of(operands, even)) continue;
    shape[inner] *= shape[inner - 1];
    shape.erase(inner - 1);
    for (Strides& strides : operands) strides.erase(inner - 1);
  }
  if (shape.empty()) {
    shape = {1};
    for (Strides& strides : operands) strides = {1};
  }
}

void copy_strided(void* destination, const Strides& destination_strides, const void* source,
                  const Strides& source_strides, const Shape& shape, size_t element_size) {
  if (element_count(shape) == 0) return;
  Shape loop = shape;
  std::array<Strides, 2> operands{destination_strides, source_strides};
  simplify_loop(loop, operands);
  auto& [to, from] = operands;
  if (loop.size() == 1) {
    for (Dims* dims : {&loop, &to, &from}) dims->insert(0, 1);
  }

  // The plane is the destination's innermost axis, and of the others the one that the source steps through closest.
  int rows = 0;
  for (int axis = 1; axis < loop.size() - 1; ++axis) {
    if (std::abs(from[axis]) <= std::abs(from[rows])) rows = axis;
  }
  const auto size = static_cast<int64_t>(element_size);
  const Plane plane{loop[rows], loop[-1], to[rows] * size, to[-1] * size, from[rows] * size, from[-1] * size};
  loop[rows] = loop[-1] = 1;
  for (int64_t index = 0, count = element_count(loop); index < count; ++index) {
    int64_t to_offset = 0;
    int64_t from_offset = 0;
    for (int64_t axis = loop.size() - 1, rest = index; rest > 0; rest /= loop[axis--]) {
      to_offset += rest % loop[axis] * to[axis];
      from_offset += rest % loop[axis] * from[axis];
    }
    copy_plane(static_cast<std::byte*>(destination) + to_offset * size,
               static_cast<const std::byte*>(source) + from_offset * size, plane, size);
  }
}

}  // namespace hotgraph
