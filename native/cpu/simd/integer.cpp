// Built once for each instruction set, with HOTGRAPH_ISA as its name.

#include "cpu/simd/integer.h"

#include "cpu/simd/codes.h"
#include "cpu/simd/integer_depthwise.h"
#include "cpu/simd/integer_tile.h"

namespace hotgraph::cpu::HOTGRAPH_ISA {
namespace {

FloatRange range_of(const float* x, int64_t count) {
  constexpr int kChains = 4;
  Vec least[kChains] = {}, most[kChains] = {};
  const auto take = [&](int chain, Vec values) {
    least[chain] = at_most(least[chain], values);
    most[chain] = at_least(most[chain], values);
  };
  for (; count >= kChains * kLanes; count -= kChains * kLanes) {
    HOTGRAPH_UNROLL
    for (int chain = 0; chain < kChains; ++chain, x += kLanes) take(chain, load(x));
  }
  for_each_vector(count, [&](int64_t i, int64_t lanes) { take(0, load(x + i, lanes)); });
  HOTGRAPH_UNROLL
  for (int chain = 1; chain < kChains; ++chain) {
    take(0, least[chain]);
    take(0, most[chain]);
  }
  return {-lane_max(-least[0]), lane_max(most[0])};
}

template <class Byte>
void from_bytes(void* __restrict result, const void* source, const void*, const void*, int64_t count) {
  for (int64_t i = 0; i < count; ++i) static_cast<float*>(result)[i] = static_cast<const Byte*>(source)[i];
}

/// A float beyond int32 is a multiple of 256, and so wraps to 0, unless it saturates int64 first.
void to_bytes(void* __restrict result, const void* source, const void*, const void*, int64_t count) {
  constexpr int64_t kPiece = 256;
  alignas(Vec) int32_t whole[kPiece];
  for (int64_t done = 0; done < count; done += kPiece) {
    const int64_t piece = lesser(count - done, kPiece);
    for_each_vector(piece, [&](int64_t i, int64_t lanes) {
      const Vec x = load(static_cast<const float*>(source) + done + i, lanes);
      const Ints value = __builtin_convertvector(magnitude(x) < 0x1p31F ? x : Vec{}, Ints) | (x >= 0x1p63F);
      std::memcpy(whole + i, &value, sizeof value);
    });
    for (int64_t i = 0; i < piece; ++i) static_cast<uint8_t*>(result)[done + i] = static_cast<uint8_t>(whole[i]);
  }
}

template <int kCount>
HOTGRAPH_INLINE void read_term(const CodeTerm& term, int64_t start, int64_t lanes, Vec (&values)[kCount]) {
  if (term.is_codes) {
    const uint8_t* codes = static_cast<const uint8_t*>(term.data) + start;
    HOTGRAPH_UNROLL
    for (int i = 0; i < kCount; ++i)
      values[i] = (to_floats(load_bytes(codes + i * kLanes, lanes)) - term.zero) * term.scale;
  } else {
    HOTGRAPH_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = load(static_cast<const float*>(term.data) + start + i * kLanes, lanes);
  }
}

template <int kCount>
HOTGRAPH_INLINE void encode_vectors(const CodeFormula& formula, uint8_t* codes, int64_t start, int64_t lanes) {
  Vec values[kCount], others[kCount];
  read_term(formula.left, start, lanes, values);
  if (formula.right.data) {
    read_term(formula.right, start, lanes, others);
    HOTGRAPH_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = formula.multiplies ? values[i] * others[i] : values[i] + others[i];
  }
  HOTGRAPH_UNROLL
  for (Vec& value : values) value = bounded(nearest(value / formula.divisor) + formula.zero, {formula.least, 255, 0});
  if constexpr (kCount == 4) {
    // A cast would cut a fraction off, where this rounds.
    if (nearest(splat(formula.zero))[0] == formula.zero)
      return store_codes(codes + start, codes + start + 2 * kLanes, values, 0);
  }
  HOTGRAPH_UNROLL
  for (int i = 0; i < kCount; ++i)
    store_bytes(codes + start + i * kLanes, as<Bits>(__builtin_convertvector(values[i], Ints)), lanes);
}

void encode(const CodeFormula& shared, uint8_t* codes, int64_t count) {
  constexpr int kCount = 4;
  const CodeFormula formula = shared;  // A copy, which no store can change.
  int64_t done = 0;
  for (; done + kCount * kLanes <= count; done += kCount * kLanes) encode_vectors<kCount>(formula, codes, done, kLanes);
  for (; done < count; done += kLanes) encode_vectors<1>(formula, codes, done, lesser(count - done, kLanes));
}

/// Each half of the table becomes eight rows, of which each is its difference to the one before. A byte's entry is then
/// the exclusive or of the rows up to its own, which are those where look_up() meets no negative index.
void translate(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count) {
  int64_t done = 0;
  if constexpr (kLookUpWraps) {
    int8_t rows[16][16];
    for (int row = 0; row < 16; ++row, table += 16) {
      using Row = uint8_t __attribute__((vector_size(16)));
      const Row change = row % 8 == 0 ? read<Row>(table) : read<Row>(table) ^ read<Row>(table - 16);
      std::memcpy(rows[row], &change, sizeof change);
    }
    table -= sizeof rows;
    for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
      const auto codes = read<Bytes>(from + done);
      Bytes index = codes & 127;
      Bits low{}, high{};
      HOTGRAPH_UNROLL
      for (int row = 0; row < 8; ++row, index -= 16) {
        low ^= look_up(rows[row], as<Bits>(index));
        high ^= look_up(rows[row + 8], as<Bits>(index));
      }
      const Bytes entries = codes < 128 ? as<Bytes>(low) : as<Bytes>(high);
      std::memcpy(to + done, &entries, sizeof entries);
    }
  }
  HOTGRAPH_UNROLL
  for (; done < count; ++done) to[done] = table[from[done]];
}

}  // namespace

const IntegerRoutines& integer_routines() {
  static constexpr IntegerRoutines kRoutines{
      .fits_bytes = fits_bytes,
      .split = split_quads,
      .multiply = multiply_integers,
      .widen_pixels = widen_pixels,
      .depthwise = convolve_depthwise,
      .encode = encode,
      .translate = translate,
      .unpack = unpack_codes,
      .multiply_row = multiply_codes,
      .range = range_of,
      .from_u8 = from_bytes<uint8_t>,
      .from_i8 = from_bytes<int8_t>,
      .to_byte = to_bytes,
  };
  return kRoutines;
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
