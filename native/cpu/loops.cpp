// The loops of every scalar operation in every type, as ir/scalar.h defines them. The compiler vectorises what it can
// for the baseline instruction set; the common float32 operations come from simd/ instead.

#include "cpu/loops.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numbers>

#include "cpu/elements.h"
#include "cpu/simd/integer.h"

namespace hotgraph::cpu {
namespace {

/// The loop of a function object without state.
template <class T, class Function>
Loop unary(Function) {
  using Result = std::conditional_t<std::is_same_v<std::invoke_result_t<Function, T>, bool>, bool, T>;
  return [](void* __restrict result, const void* a, const void*, const void*, int64_t count) {
    const auto* x = static_cast<const T*>(a);
    for (int64_t i = 0; i < count; ++i) static_cast<Result*>(result)[i] = static_cast<Result>(Function{}(x[i]));
  };
}

template <class T, class Function>
Loop binary(Function) {
  using Result = std::conditional_t<std::is_same_v<std::invoke_result_t<Function, T, T>, bool>, bool, T>;
  return [](void* __restrict result, const void* a, const void* b, const void*, int64_t count) {
    const auto* x = static_cast<const T*>(a);
    const auto* y = static_cast<const T*>(b);
    for (int64_t i = 0; i < count; ++i) static_cast<Result*>(result)[i] = static_cast<Result>(Function{}(x[i], y[i]));
  };
}

template <class T>
void choose(void* __restrict result, const void* condition, const void* a, const void* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T yes = static_cast<const T*>(a)[i];
    const T no = static_cast<const T*>(b)[i];
    static_cast<T*>(result)[i] = static_cast<const uint8_t*>(condition)[i] ? yes : no;
  }
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

/// The processor traps on the lowest integer divided by -1, as it does on 0.
template <class T>
bool is_minus_one(T x) {
  return is_negative(x) && x == static_cast<T>(-1);
}

template <class T>
T quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (is_minus_one(b)) return static_cast<T>(-a);
  }
  return static_cast<T>(a / b);
}

template <class T>
T remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || is_minus_one(b) ? T{0} : static_cast<T>(a % b);
  } else {
    return std::fmod(a, b);
  }
}

template <class T>
T modulo(T a, T b) {
  const T rest = remainder(a, b);
  return rest != 0 && is_negative(rest) != is_negative(b) ? plus(rest, b) : rest;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (is_negative(exponent) && base != 1 && !is_minus_one(base)) return 0;
    T result = 1;
    for (auto bits = static_cast<std::make_unsigned_t<T>>(exponent); bits != 0; bits >>= 1, base = times(base, base)) {
      if (bits & 1) result = times(result, base);
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
}

template <class T>
bool shifts_out(T count) {
  return is_negative(count) || count >= static_cast<T>(8 * sizeof(T));
}

template <class T>
T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

template <class T>
Loop float_loop(ScalarOp op) {
  switch (op) {
    case ScalarOp::Abs: return unary<T>([](T x) { return std::abs(x); });
    case ScalarOp::Floor: return unary<T>([](T x) { return std::floor(x); });
    case ScalarOp::Ceil: return unary<T>([](T x) { return std::ceil(x); });
    case ScalarOp::Round: return unary<T>([](T x) { return std::nearbyint(x); });
    case ScalarOp::Sqrt: return unary<T>([](T x) { return std::sqrt(x); });
    case ScalarOp::Exp: return unary<T>([](T x) { return std::exp(x); });
    case ScalarOp::Expm1: return unary<T>([](T x) { return std::expm1(x); });
    case ScalarOp::Log: return unary<T>([](T x) { return std::log(x); });
    case ScalarOp::Log1p: return unary<T>([](T x) { return std::log1p(x); });
    case ScalarOp::Sin: return unary<T>([](T x) { return std::sin(x); });
    case ScalarOp::Cos: return unary<T>([](T x) { return std::cos(x); });
    case ScalarOp::Tan: return unary<T>([](T x) { return std::tan(x); });
    case ScalarOp::Asin: return unary<T>([](T x) { return std::asin(x); });
    case ScalarOp::Acos: return unary<T>([](T x) { return std::acos(x); });
    case ScalarOp::Atan: return unary<T>([](T x) { return std::atan(x); });
    case ScalarOp::Sinh: return unary<T>([](T x) { return std::sinh(x); });
    case ScalarOp::Cosh: return unary<T>([](T x) { return std::cosh(x); });
    case ScalarOp::Tanh: return unary<T>([](T x) { return std::tanh(x); });
    case ScalarOp::Asinh: return unary<T>([](T x) { return std::asinh(x); });
    case ScalarOp::Acosh: return unary<T>([](T x) { return std::acosh(x); });
    case ScalarOp::Atanh: return unary<T>([](T x) { return std::atanh(x); });
    case ScalarOp::Erf: return unary<T>([](T x) { return std::erf(x); });
    case ScalarOp::Sigmoid: return unary<T>([](T x) { return sigmoid(x); });
    case ScalarOp::Silu: return unary<T>([](T x) { return x * sigmoid(x); });
    case ScalarOp::Gelu: return unary<T>([](T x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<T>); });
    case ScalarOp::GeluTanh:
      return unary<T>([](T x) {
        return x * sigmoid(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x));
      });
    case ScalarOp::IsNaN: return unary<T>([](T x) { return std::isnan(x); });
    default: return nullptr;
  }
}

template <class T>
Loop integer_loop(ScalarOp op) {
  switch (op) {
    case ScalarOp::Abs: return unary<T>([](T x) { return is_negative(x) ? static_cast<T>(-x) : x; });
    case ScalarOp::Not: return unary<T>([](T x) { return ~x; });
    case ScalarOp::And: return binary<T>([](T a, T b) { return a & b; });
    case ScalarOp::Or: return binary<T>([](T a, T b) { return a | b; });
    case ScalarOp::Xor: return binary<T>([](T a, T b) { return a ^ b; });
    case ScalarOp::ShiftLeft: return binary<T>([](T a, T b) { return shifts_out(b) ? 0 : a << b; });
    case ScalarOp::ShiftRight: return binary<T>([](T a, T b) { return shifts_out(b) ? 0 : a >> b; });
    default: return nullptr;
  }
}

template <class T>
Loop number_loop(ScalarOp op) {
  switch (op) {
    case ScalarOp::Neg: return unary<T>([](T x) { return -x; });
    case ScalarOp::Sign: return unary<T>([](T x) { return x > 0 ? T{1} : (is_negative(x) ? static_cast<T>(-1) : x); });
    case ScalarOp::Relu: return unary<T>([](T x) { return is_negative(x) ? T{0} : x; });
    case ScalarOp::Add: return binary<T>([](T a, T b) { return a + b; });
    case ScalarOp::Sub: return binary<T>([](T a, T b) { return a - b; });
    case ScalarOp::Mul: return binary<T>([](T a, T b) { return a * b; });
    case ScalarOp::Div: return binary<T>([](T a, T b) { return quotient(a, b); });
    case ScalarOp::Rem: return binary<T>([](T a, T b) { return remainder<T>(a, b); });
    case ScalarOp::Mod: return binary<T>([](T a, T b) { return modulo(a, b); });
    case ScalarOp::Pow: return binary<T>([](T a, T b) { return power(a, b); });
    case ScalarOp::Max: return binary<T>([](T a, T b) { return maximum(a, b); });
    case ScalarOp::Min: return binary<T>([](T a, T b) { return minimum(a, b); });
    case ScalarOp::Equal: return binary<T>([](T a, T b) { return a == b; });
    case ScalarOp::Less: return binary<T>([](T a, T b) { return a < b; });
    case ScalarOp::LessEqual: return binary<T>([](T a, T b) { return a <= b; });
    case ScalarOp::Where: return choose<T>;
    default:
      if constexpr (std::is_integral_v<T>) {
        return integer_loop<T>(op);
      } else {
        return float_loop<T>(op);
      }
  }
}

/// Truth values are bytes that hold 0 or 1, and most of the operations on bytes keep them so.
Loop bool_loop(ScalarOp op) {
  if (op == ScalarOp::Not) return unary<uint8_t>([](uint8_t x) { return x == 0; });
  if (op == ScalarOp::ShiftLeft) return binary<uint8_t>([](uint8_t a, uint8_t b) { return a > b; });
  return number_loop<uint8_t>(op);
}

template <class To, class From>
To cast(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<std::is_same_v<To, uint64_t>, uint64_t, int64_t>;
    if (std::isnan(x)) return 0;
    if (x >= static_cast<From>(kTop<Wide>)) return static_cast<To>(kTop<Wide>);
    if (x <= static_cast<From>(kBottom<int64_t>)) return static_cast<To>(kBottom<int64_t>);
    return x < 0 ? static_cast<To>(static_cast<int64_t>(x)) : static_cast<To>(static_cast<Wide>(x));
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

template <class To, class From>
void cast_all(void* __restrict result, const void* source, const void*, const void*, int64_t count) {
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = cast<To>(static_cast<const From*>(source)[i]);
}

}  // namespace

Loop operation_loop(const Routines& simd, ScalarOp op, DType type) {
  if (const Loop loop = type == DType::F32 ? simd.loop(op) : nullptr) return loop;
  return with_computed_type(type, [op]<class T>() {
    if constexpr (std::is_same_v<T, bool>) {
      return bool_loop(op);
    } else {
      return number_loop<T>(op);
    }
  });
}

Loop cast_loop(const Routines& simd, DType from, DType to) {
  if (is_half(from)) return from == DType::F16 ? simd.from_f16 : simd.from_bf16;
  if (is_half(to)) return to == DType::F16 ? simd.to_f16 : simd.to_bf16;
  const auto is_byte = [](DType type) { return type == DType::U8 || type == DType::I8; };
  if (from == DType::F32 && is_byte(to)) return simd.integer().to_byte;
  if (to == DType::F32 && is_byte(from)) return from == DType::U8 ? simd.integer().from_u8 : simd.integer().from_i8;
  return with_computed_type(from, [to]<class From>() {
    return with_computed_type(to, []<class To>() -> Loop { return cast_all<To, From>; });
  });
}

void convert(const Routines& simd, void* result, DType to, const void* source, DType from, int64_t count) {
  if (from == to) {
    std::memcpy(result, source, static_cast<size_t>(count) * size_of(to));
  } else if (from == DType::F32 || to == DType::F32 || (!is_half(from) && !is_half(to))) {
    cast_loop(simd, from, to)(result, source, nullptr, nullptr, count);
  } else {
    constexpr size_t kPiece = 256;
    std::array<float, kPiece> floats;
    for (size_t done = 0; done < static_cast<size_t>(count); done += kPiece) {
      const int64_t piece = std::min(static_cast<int64_t>(kPiece), count - static_cast<int64_t>(done));
      const std::byte* part = static_cast<const std::byte*>(source) + done * size_of(from);
      cast_loop(simd, from, DType::F32)(floats.data(), part, nullptr, nullptr, piece);
      cast_loop(simd, DType::F32, to)(static_cast<std::byte*>(result) + done * size_of(to), floats.data(), nullptr,
                                      nullptr, piece);
    }
  }
}

}  // namespace hotgraph::cpu
