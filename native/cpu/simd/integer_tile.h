#pragma once

#include "cpu/simd/integer_sums.h"

// The register tile of an IntegerProduct: a few rows by one panel, a quad at each step. The panel stays in the
// first-level cache while the rows pass. The number of vector instructions bounds it.
//
// Where no instruction sums a quad, x86 sums pairs of products in 16 bits, which saturates for large weights. So each
// quad of a panel takes the quickest way that its weights leave exact. For a vector, that is 2.5 instructions if two
// quads can share their 16 bits, 3 for a quad alone, and over 4 if both sides must be widened.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr int kIntegerTileRows = kHasQuadProducts ? 6 : 4;

inline bool fits_bytes(const uint32_t* quad, const uint32_t* second) {
  if constexpr (!kSumsPairs) return kHasQuadProducts && !second;
  // Times 255, weights of one sign must not sum to more than this.
  constexpr uint16_t kMost = 128;
  const Bits ones = 0x01010101U + Bits{};
  Shorts excess{};
  for (int64_t column = 0; column < kPanelColumns; column += kLanes) {
    WrappingShorts positive{}, negative{};
    const auto add = [&](const uint32_t* words) {
      const auto w = read<Bytes>(words + column);
      positive += pair_products(as<Bits>(w < 128 ? w : Bytes{}), ones);
      negative += pair_products(as<Bits>(w < 128 ? Bytes{} : -w), ones);
    };
    add(quad);
    if (second) add(second);
    excess |= (positive > kMost) | (negative > kMost);
  }
  return lane_sum(from_bits(as<Bits>(excess) != 0 ? bits_of(splat(1)) : Bits{})) == 0;
}

inline void split_quads(const uint8_t* x, int64_t quads, uint32_t* halves) {
  constexpr uint32_t kEvenBytes = 0x00FF00FF;
  auto* to = reinterpret_cast<float*>(halves);
  for_each_vector(quads, [=](int64_t i, int64_t lanes) {
    Bits words{};
    std::memcpy(&words, x + 4 * i, static_cast<size_t>(4 * lanes));
    store(to + i, from_bits(words & kEvenBytes), lanes);
    store(to + quads + i, from_bits(words >> 8 & kEvenBytes), lanes);
  });
}

/// Asks for the next panel, a little at each step of each tile.
struct PanelFetcher {
  const char* next;
  int64_t step;

  HOTGRAPH_INLINE void advance() {
    __builtin_prefetch(next, 0, 2);
    next += step;
  }
};

/// Keeps the compiler from working an address out anew at each use.
template <class T>
HOTGRAPH_INLINE T opaque(T x) {
  asm("" : "+r"(x));
  return x;
}

enum class Method : uint8_t {
  Alone,    ///< The bytes of one quad.
  Paired,   ///< Those of two.
  Widened,  ///< The even bytes of one quad and its odd ones, in 16 bits each.
};

template <int kRows, int kVectors>
struct IntegerTile {
  Bits sums[kRows][kVectors];
  const uint32_t* panel;
  PanelFetcher fetcher;

  template <Method kMethod>
  HOTGRAPH_INLINE static Bits weights_at(const uint32_t* words, int part) {
    if constexpr (kMethod != Method::Widened) return read<Bits>(words);
    return as<Bits>(read<Shorts>(reinterpret_cast<const char*>(words) + part - 1) >> 8);
  }

  /// All multiplications come first, which measures 5% quicker.
  template <Method kMethod, int kParts>
  HOTGRAPH_INLINE static void add_row(Bits (&row)[kVectors], const uint8_t* x, const int64_t (&places)[kParts],
                                      const Bits (&w)[kParts][kVectors]) {
    Bits products[kParts][kVectors];
    HOTGRAPH_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const Bits codes = pinned(splat_word(x + 4 * places[part]) ^ (kQuadsAreSigned ? kByteSigns : 0));
      HOTGRAPH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kHasQuadProducts) {
          row[v] = pinned(add_quad_products(row[v], codes, w[part][v]));
        } else if constexpr (kMethod == Method::Widened) {
          products[part][v] = pinned(short_products(codes, w[part][v]));
        } else {
          products[part][v] = pinned(as<Bits>(pair_products(codes, w[part][v])));
        }
      }
      HOTGRAPH_UNROLL
      for (int v = 0; kMethod == Method::Widened && v < kVectors; ++v) accumulate(row[v], products[part][v]);
    }
    if constexpr (!kHasQuadProducts && kMethod != Method::Widened) {
      Bits(&pairs)[kVectors] = products[0];
      HOTGRAPH_UNROLL
      for (int v = 0; kParts == 2 && v < kVectors; ++v) {
        pairs[v] = pinned(as<Bits>(as<WrappingShorts>(pairs[v]) + as<WrappingShorts>(products[kParts - 1][v])));
      }
      HOTGRAPH_UNROLL
      for (Bits& pair : pairs) pair = pinned(as<Bits>(add_pairs(as<WrappingShorts>(pair))));
      HOTGRAPH_UNROLL
      for (int v = 0; v < kVectors; ++v) accumulate(row[v], pairs[v]);
    }
  }

  /// Adds the products of these quads. The odd bytes of widened rows lie `plane` words after the even ones.
  template <Method kMethod>
  HOTGRAPH_INLINE void sweep(const uint8_t* x, int64_t stride, const uint32_t* quads, const uint32_t* end,
                             int64_t plane = 0) {
    constexpr int kParts = kMethod == Method::Alone ? 1 : 2, kStep = kMethod == Method::Paired ? 2 : 1;
    // Sixteen registers are one too few for a pair of quads, so each row reads one vector of weights again.
    constexpr bool kRereads = kMethod == Method::Paired && kLanes == 8;
    if (quads == end) return;
    const uint8_t* rows[kRows];
    HOTGRAPH_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row] = opaque(x + row * stride);
    for (; quads != end; quads += kStep) {
      int64_t places[kParts];
      Bits w[kParts][kVectors];
      const uint32_t* words = nullptr;
      HOTGRAPH_UNROLL
      for (int part = 0; part < kParts; ++part) {
        if (part < kStep) fetcher.advance();
        const int64_t quad = quads[part % kStep];
        places[part] = opaque(quad + part * plane);
        words = panel + quad * kPanelColumns;
        HOTGRAPH_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          if (!kRereads || part == 0 || v > 0) w[part][v] = pinned(weights_at<kMethod>(words + v * kLanes, part));
        }
      }
      HOTGRAPH_UNROLL
      for (int row = 0; row < kRows; ++row) {
        if constexpr (kRereads) w[1][0] = read<Bits>(words = opaque(words));
        add_row<kMethod>(sums[row], rows[row], places, w);
      }
    }
  }

  HOTGRAPH_INLINE void add_products(const IntegerBlock& block, int64_t row) {
    const QuadPanel& layout = block.layout;
    const int64_t stride = 4 * layout.quads;
    const uint32_t *first = panel + layout.order, *end = first + layout.quads;
    const uint32_t *alone = first + panel[layout.counts], *wide = first + panel[layout.counts + 1];
    if constexpr (kSumsPairs) sweep<Method::Paired>(block.x + row * stride, stride, first, alone);
    if constexpr (kSumsPairs || kHasQuadProducts) sweep<Method::Alone>(block.x + row * stride, stride, alone, wide);
    if constexpr (!kHasQuadProducts) {
      const auto* halves = reinterpret_cast<const uint8_t*>(block.halves);
      sweep<Method::Widened>(halves + row * stride, stride, wide, end, block.rows * layout.quads);
    }
  }
};

/// One panel of a block, for all of its rows.
template <int kVectors>
class PanelProduct {
 public:
  PanelProduct(const IntegerBlock& block, const IntegerOutput& output, const uint32_t* panel, int64_t first)
      : block_(block),
        columns_(output, block.column + first, block.columns - first),
        panel_(panel),
        fetcher_{reinterpret_cast<const char*>(panel + block.layout.words),
                 4 * kPanelColumns / (block.rows / kIntegerTileRows + 1) + 1} {
    const auto x_zero = static_cast<uint32_t>(output.x_zero - (kQuadsAreSigned ? 128 : 0));
    for (int v = 0; v < kVectors; ++v) {
      starts_[v] = columns_.offset[v] - read<Bits>(panel + block.layout.sums + v * kLanes) * x_zero;
    }
    for (int64_t i = 0; output.w_zero && i < kVectors * kLanes; ++i) {
      w_zeros_[i] = i < columns_.columns ? int32_t{output.w_zero[columns_.column + i]} : 0;
    }
  }

  void run() { multiply_rows<1>(multiply_rows<2>(multiply_rows<kIntegerTileRows>(0))); }

 private:
  /// Does whole tiles from this row on, and gives the first row that is left.
  template <int kRows>
  [[gnu::noinline]] int64_t multiply_rows(int64_t first) {
    for (; first + kRows <= block_.rows; first += kRows) {
      IntegerTile<kRows, kVectors> tile;
      tile.panel = panel_;
      tile.fetcher = fetcher_;
      HOTGRAPH_UNROLL
      for (int row = 0; row < kRows; ++row) {
        HOTGRAPH_UNROLL
        for (int v = 0; v < kVectors; ++v) tile.sums[row][v] = starts_[v];
      }
      if (columns_.output.w_zero) [[unlikely]] {
        HOTGRAPH_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const Bits row_sum = splat_word(block_.row_sums + first + row);
          HOTGRAPH_UNROLL
          for (int v = 0; v < kVectors; ++v) tile.sums[row][v] -= read<Bits>(w_zeros_ + v * kLanes) * row_sum;
        }
      }
      tile.add_products(block_, first);
      fetcher_.next = tile.fetcher.next;
      columns_.store_tile(tile.sums, block_.row + first, kRows);
    }
    return first;
  }

  const IntegerBlock& block_;
  OutputColumns<kVectors> columns_;
  const uint32_t* panel_;
  PanelFetcher fetcher_;
  Bits starts_[kVectors];
  int32_t w_zeros_[kVectors * kLanes];
};

inline void multiply_integers(const IntegerBlock& block, const IntegerOutput& output) {
  const uint32_t* panel = block.panels;
  for (int64_t first = 0; first < block.columns; first += kPanelColumns, panel += block.layout.words) {
    with_vectors_for(block.columns - first,
                     [&]<int kVectors>() { PanelProduct<kVectors>(block, output, panel, first).run(); });
  }
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
