#pragma once

#include "ir/builder.h"

namespace hotgraph::compose {

struct Fourier {
  int64_t length = 0;    ///< The signal is cut or padded with zeros to this.
  int64_t bins = 0;      ///< How many of the first results are wanted.
  bool inverse = false;  ///< Only turns the other way: nothing is divided by the length.
  bool real_result = false;
  /// Whether every plan has this length. Tables are then weights, and may be large.
  bool fixed_length = false;
};

/// The discrete Fourier transform of float32 or float64 [rows, 1 or 2, samples], whose middle axis has the real parts
/// and then any imaginary ones. The result is [rows, 2, bins], or with `real_result` [rows, 1, bins].
Value fourier(Builder& b, Value x, const Fourier& transform);

}  // namespace hotgraph::compose
