#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace hotgraph {

// One row for each elementwise operation: enumerator, name, operand count, the types it takes, and what it gives.
// Operands have one type, but for the condition of Where. "Same" gives that type.
//
// Max, Min, Relu and Sign pass NaN on. Round takes halves to the even neighbour. Integers wrap. Integer Div truncates,
// Rem has the sign of the dividend and Mod that of the divisor, and all three give 0 for a divisor of 0. Integer Pow
// is exact, and truncates for a negative exponent. A shift by the width or more gives 0. And, Or, Xor and Not are
// logical on bool and bitwise on integers.
#define HOTGRAPH_SCALAR_OPS(X)                \
  X(Neg, "neg", 1, Number, Same)              \
  X(Abs, "abs", 1, Number, Same)              \
  X(Sign, "sign", 1, Number, Same)            \
  X(Relu, "relu", 1, Number, Same)            \
  X(Floor, "floor", 1, Float, Same)           \
  X(Ceil, "ceil", 1, Float, Same)             \
  X(Round, "round", 1, Float, Same)           \
  X(Sqrt, "sqrt", 1, Float, Same)             \
  X(Exp, "exp", 1, Float, Same)               \
  X(Expm1, "expm1", 1, Float, Same)           \
  X(Log, "log", 1, Float, Same)               \
  X(Log1p, "log1p", 1, Float, Same)           \
  X(Sin, "sin", 1, Float, Same)               \
  X(Cos, "cos", 1, Float, Same)               \
  X(Tan, "tan", 1, Float, Same)               \
  X(Asin, "asin", 1, Float, Same)             \
  X(Acos, "acos", 1, Float, Same)             \
  X(Atan, "atan", 1, Float, Same)             \
  X(Sinh, "sinh", 1, Float, Same)             \
  X(Cosh, "cosh", 1, Float, Same)             \
  X(Tanh, "tanh", 1, Float, Same)             \
  X(Asinh, "asinh", 1, Float, Same)           \
  X(Acosh, "acosh", 1, Float, Same)           \
  X(Atanh, "atanh", 1, Float, Same)           \
  X(Erf, "erf", 1, Float, Same)               \
  X(Sigmoid, "sigmoid", 1, Float, Same)       \
  X(Silu, "silu", 1, Float, Same)             \
  X(Gelu, "gelu", 1, Float, Same)             \
  X(GeluTanh, "gelu_tanh", 1, Float, Same)    \
  X(IsNaN, "isnan", 1, Float, Bool)           \
  X(Not, "not", 1, Bits, Same)                \
  X(Add, "add", 2, Number, Same)              \
  X(Sub, "sub", 2, Number, Same)              \
  X(Mul, "mul", 2, Number, Same)              \
  X(Div, "div", 2, Number, Same)              \
  X(Rem, "rem", 2, Number, Same)              \
  X(Mod, "mod", 2, Number, Same)              \
  X(Pow, "pow", 2, Number, Same)              \
  X(Max, "max", 2, Number, Same)              \
  X(Min, "min", 2, Number, Same)              \
  X(And, "and", 2, Bits, Same)                \
  X(Or, "or", 2, Bits, Same)                  \
  X(Xor, "xor", 2, Bits, Same)                \
  X(ShiftLeft, "shift_left", 2, Bits, Same)   \
  X(ShiftRight, "shift_right", 2, Bits, Same) \
  X(Equal, "equal", 2, Any, Bool)             \
  X(Less, "less", 2, Any, Bool)               \
  X(LessEqual, "less_equal", 2, Any, Bool)    \
  X(Where, "where", 3, Any, Same)

enum class ScalarOp : uint8_t {
  Input,    ///< Reads the Map's input number operands[0].
  Literal,  ///< Gives `literal`.
  /// To bool: not zero. Float to integer: truncates and saturates to 64 bits, with 0 for NaN, then wraps. To a
  /// 16-bit float: rounds, which no other operation does.
  Cast,
#define X(op, name, arity, takes, gives) op,
  HOTGRAPH_SCALAR_OPS(X)
#undef X
};

struct ScalarOpInfo {
  enum class Takes : uint8_t { Any, Number, Float, Bits };
  enum class Gives : uint8_t { Same, Bool };
  std::string_view name;
  int arity;
  Takes takes;
  Gives gives;
};

const ScalarOpInfo& info_of(ScalarOp op);

struct Instruction {
  ScalarOp op = ScalarOp::Input;
  DType type = DType::F32;             ///< Of the result. 16-bit floats are computed as float32.
  std::array<uint16_t, 3> operands{};  ///< Indices of earlier instructions.
  Scalar literal{};
};

/// Straight-line code for one element. The last instruction gives the result.
///
/// A float tensor may be stored in another float type than the instruction that reads or writes it has, so kernels
/// convert as they load and store.
using ScalarProgram = std::vector<Instruction>;

// What one Map may hold, so that its arguments fit every device.
inline constexpr int kMaxMapInputs = 12;
inline constexpr int kMaxMapInstructions = 96;

}  // namespace hotgraph
