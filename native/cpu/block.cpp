#include "cpu/block.h"

#include <algorithm>
#include <cstring>

#include "cpu/elements.h"

namespace hotgraph::cpu {
namespace {

/// A row shorter than this costs more to start than to copy.
constexpr int64_t kShortRow = 4;

template <class Void>
Block<Void> transposed(Block<Void> block) {
  return {block.data, block.column, block.row};
}

template <class T>
void copy_row(T* __restrict to, int64_t to_step, const T* __restrict from, int64_t from_step, int64_t count) {
  if (to_step == 1 && from_step == 1) {
    constexpr int64_t kChunk = 32 / sizeof(T);
    if (count < kChunk || count > 8 * kChunk) {
      std::memcpy(to, from, static_cast<size_t>(count) * sizeof(T));
      return;
    }
    // The rows of a panel are too short to repay a call.
    for (int64_t i = 0; i + kChunk < count; i += kChunk) std::memcpy(to + i, from + i, kChunk * sizeof(T));
    std::memcpy(to + count - kChunk, from + count - kChunk, kChunk * sizeof(T));
  } else if (to_step == 1 && from_step == 0) {
    std::fill_n(to, count, T{*from});
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

/// Transposes a square of four, through registers.
void transpose_square(float* to, int64_t to_row, const float* from, int64_t from_column) {
  using Quad = float __attribute__((vector_size(16)));
  const auto load = [&](int64_t column) {
    Quad quad;
    std::memcpy(&quad, from + column * from_column, sizeof quad);
    return quad;
  };
  const auto store = [&](int64_t row, Quad quad) { std::memcpy(to + row * to_row, &quad, sizeof quad); };
  const auto low = [](Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; };
  const Quad a = load(0), b = load(1), c = load(2), d = load(3);
  store(0, low(low(a, c), low(b, d)));
  store(1, high(low(a, c), low(b, d)));
  store(2, low(high(a, c), high(b, d)));
  store(3, high(high(a, c), high(b, d)));
}

/// The sizes are multiples of four. It finishes with a few lines of the source at a time, since with a stride that is a
/// power of two all of them share one set of the cache.
void transpose(float* to, int64_t to_row, const float* from, int64_t from_column, int64_t rows, int64_t columns) {
  constexpr int64_t kRows = 16, kColumns = 8;
  for (int64_t top = 0; top < rows; top += kRows) {
    for (int64_t left = 0; left < columns; left += kColumns) {
      for (int64_t row = top; row < std::min(top + kRows, rows); row += 4) {
        for (int64_t column = left; column < std::min(left + kColumns, columns); column += 4) {
          transpose_square(to + row * to_row + column, to_row, from + column * from_column + row, from_column);
        }
      }
    }
  }
}

template <class T>
void copy_rows(Block<void> to, Block<const void> from, int64_t rows, int64_t columns) {
  const auto target = [&](int64_t row) { return static_cast<T*>(to.data) + row * to.row; };
  const auto source = [&](int64_t row) { return static_cast<const T*>(from.data) + row * from.row; };
  int64_t row = 0;
  if constexpr (std::is_same_v<T, float>) {
    if (to.column == 1 && from.row == 1 && from.column != 1 && from.column != 0) {
      const int64_t done = columns / 4 * 4;
      row = rows / 4 * 4;
      transpose(target(0), to.row, source(0), from.column, row, done);
      for (int64_t i = 0; i < row && done < columns; ++i) {
        copy_row(target(i) + done, 1, source(i) + done * from.column, from.column, columns - done);
      }
    }
  }
  for (; row < rows; ++row) copy_row(target(row), to.column, source(row), from.column, columns);
}

}  // namespace

void copy_block(Block<void> to, Block<const void> from, int64_t rows, int64_t columns, size_t element_size) {
  if (columns < kShortRow && rows > columns) {
    to = transposed(to);
    from = transposed(from);
    std::swap(rows, columns);
  }
  with_type_of_size(element_size, [&]<class T>() { copy_rows<T>(to, from, rows, columns); });
}

}  // namespace hotgraph::cpu
