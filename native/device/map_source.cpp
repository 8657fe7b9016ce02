#include "device/map_source.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "device/scalar_source.h"

namespace hotgraph {
namespace {

// A thread takes WIDTH elements of the innermost axis. They are neighbours if the result can be written in vectors, and
// otherwise lie `lane_step` apart, so that neighbouring threads touch neighbouring elements. `lane_offsets` finds them
// in an operand that does not move in vectors.
// map_arguments() fills `Operands` and `Arguments` word by word.
constexpr std::string_view kLoop = R"(
struct Axis { int64 size, multiplier, shift, strides[OPERANDS]; };
struct Operands { const DEVICE_MEMORY char* data[OPERANDS]; };
struct Arguments {
  int64 threads, rank, columns, thread_step, lane_step, vector_operands, uniform_operands, lane_offsets[OPERANDS][WIDTH];
  uint64 literals[LITERALS];
  Axis axes[MAX_RANK];
};
struct Place { Index offsets[OPERANDS]; int lanes; };

FUNCTION Place locate(ARGUMENT_MEMORY Arguments& arguments, int64 number) {
  Place place = {};
  Index rest = Index(number), first_column = 0;
  NO_UNROLL for (int i = 0; i < int(arguments.rank); ++i) {
    ARGUMENT_MEMORY Axis& axis = arguments.axes[i];
    const Index outer = sizeof(Index) > 4 && (int64(rest) | axis.size) >> 31 != 0
        ? rest / Index(axis.size)
        : Index((high_half(uint32(rest), uint32(axis.multiplier)) + uint32(rest)) >> uint32(axis.shift));
    const Index coordinate = rest - outer * Index(axis.size);
    if (i == 0) first_column = coordinate * Index(arguments.thread_step);
    UNROLL for (int k = 0; k < OPERANDS; ++k) place.offsets[k] += coordinate * Index(axis.strides[k]);
    rest = outer;
  }
  const Index left = number < arguments.threads ? Index(arguments.columns) - first_column : 0;
  UNROLL for (int j = 0; j < WIDTH; ++j) place.lanes += j * Index(arguments.lane_step) < left;
  return place;
}

template <class T, int N = WIDTH> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Lanes { T at[N]; };

// 16-bit inputs are held in pairs. Parting them where the ways of loading meet would make each load wait for the last.
typedef Lanes<uint32, WIDTH / 2> Pairs;
template <class T> FUNCTION Lanes<T> held(const Lanes<T> lanes) { return lanes; }
FUNCTION Pairs held(const Lanes<uint16> lanes) {
  Pairs pairs;
  UNROLL for (int j = 0; j < WIDTH; j += 2) pairs.at[j / 2] = lanes.at[j] | uint32(lanes.at[j + 1]) << 16;
  return pairs;
}
template <class T> FUNCTION T lane(const Lanes<T> lanes, int j) { return lanes.at[j]; }
FUNCTION uint16 lane(const Pairs pairs, int j) { return uint16(pairs.at[j / 2] >> j % 2 * 16); }

template <class T, int K, class Held = decltype(held(Lanes<T>()))>
FUNCTION Held load(ARGUMENT_MEMORY Arguments& arguments, const Operands operands, const Place place) {
  const DEVICE_MEMORY T* first = (const DEVICE_MEMORY T*)operands.data[K] + place.offsets[K];
  if (place.lanes == WIDTH && (arguments.vector_operands >> K & 1)) return *(const DEVICE_MEMORY Held*)first;
  Lanes<T> lanes = {};
  if (arguments.uniform_operands >> K & 1) {
    UNROLL for (int j = 0; j < WIDTH; ++j) lanes.at[j] = *first;
  } else {
    UNROLL for (int j = 0; j < WIDTH; ++j) if (j < place.lanes) lanes.at[j] = first[Index(arguments.lane_offsets[K][j])];
  }
  return held(lanes);
}

template <class T>
FUNCTION void store(ARGUMENT_MEMORY Arguments& arguments, const Operands operands, const Place place, const Lanes<T> lanes) {
  DEVICE_MEMORY T* first = (DEVICE_MEMORY T*)operands.data[0] + place.offsets[0];
  if (place.lanes == WIDTH && (arguments.vector_operands & 1)) {
    *(DEVICE_MEMORY Lanes<T>*)first = lanes;
  } else {
    UNROLL for (int j = 0; j < WIDTH; ++j) if (j < place.lanes) first[Index(arguments.lane_offsets[0][j])] = lanes.at[j];
  }
}
)";

/// With room for the threads and lanes past the end.
bool fits_32_bits(const Operand& operand) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  int64_t reach = 0;
  for (int axis = 0; axis < operand.rank(); ++axis)
    reach += (operand.shape[axis] - 1) * std::abs(operand.strides[axis]);
  return std::max(reach, operand.count()) < kLimit;
}

std::string_view storage_type(DType dtype) {
  if (dtype == DType::Bool) return "uint8";
  return is_half(dtype) ? "uint16" : value_type(dtype);
}

std::string from_storage(DType stored, std::string_view element) {
  return is_half(stored) ? cat("from_", stored, '(', element, ')') : std::string(element);
}

std::string to_storage(DType stored, std::string_view value) {
  return is_half(stored) ? cat("to_", stored, "(float(", value, "))") : cat(storage_type(stored), '(', value, ')');
}

std::string literal(DType type, int position) {
  std::string bits = cat("arguments.literals[", position, ']');
  if (!is_float(type)) return bits;
  return type == DType::F64 ? cat("float64_from_bits(", bits, ')') : cat("float32_from_bits(uint32(", bits, "))");
}

void append_run(std::string& out, const Problem& problem, const ScalarProgram& program) {
  out += "\nFUNCTION void run(ARGUMENT_MEMORY Arguments& arguments, const Operands operands, const Place place) {\n";
  out += "  if (place.lanes == 0) return;\n";
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    out += cat("  const auto input", i, " = load<", storage_type(problem.inputs[i].dtype), ", ", i + 1,
               ">(arguments, operands, place);\n");
  }
  out += cat("  Lanes<", storage_type(problem.result.dtype), "> result;\n");
  out += "  UNROLL for (int j = 0; j < WIDTH; ++j) {\n";
  int literals = 0;
  for (size_t i = 0; i < program.size(); ++i) {
    const Instruction& instruction = program[i];
    std::string value;
    if (instruction.op == ScalarOp::Input) {
      const size_t input = instruction.operands[0];
      value = from_storage(problem.inputs[input].dtype, cat("lane(input", input, ", j)"));
    } else if (instruction.op == ScalarOp::Literal) {
      value = literal(instruction.type, literals++);
    } else {
      value = expression(program, instruction);
    }
    out += cat("    const auto ", value_name(i), " = ", value_type(instruction.type), '(', value, ");\n");
  }
  out += cat("    result.at[j] = ", to_storage(problem.result.dtype, value_name(program.size() - 1)), ";\n");
  out += "  }\n  store(arguments, operands, place, result);\n}\n";
}

}  // namespace

std::string map_source(const Problem& problem, const MapDialect& dialect) {
  const ScalarProgram& program = std::get<op::Map>(problem.op).program;
  // An array cannot be empty, so there is always one spare literal.
  const auto literals = std::ranges::count(program, ScalarOp::Literal, &Instruction::op) + 1;
  const bool is_small = fits_32_bits(problem.result) && std::ranges::all_of(problem.inputs, fits_32_bits);
  std::string source = cat(dialect.prelude, "#define WIDTH ", map_width(problem), "\n#define OPERANDS ",
                           problem.inputs.size() + 1, "\n#define LITERALS ", literals, "\n#define MAX_RANK ", kMaxRank,
                           scalar_functions(), "typedef ", is_small ? "int" : "int64", " Index;", kLoop);
  append_run(source, problem, program);
  source += dialect.entry;
  return source;
}

int map_width(const Problem& problem) {
  const bool reads_wide = std::ranges::any_of(problem.inputs, [](const Operand& x) { return size_of(x.dtype) > 4; });
  return size_of(problem.result.dtype) <= 2 && !reads_wide ? 8 : 4;
}

}  // namespace hotgraph
