// Map, as an interpreter whose values are tiles. A tile spans part of the innermost axis and part of one other, and is
// as large as lets all live values stay in the first-level cache. Each instruction is one precompiled loop over the
// tile, and operands that lie densely in memory are used in place. Memory bounds all but long programs.

#include <cstdlib>
#include <optional>
#include <utility>

#include "cpu/block.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"

namespace hotgraph::cpu {
namespace {

constexpr int64_t kRegisterFileBytes = 24 << 10;
/// An instruction makes three values at most: a cast, a rounding, and the way back from it.
constexpr size_t kMostValues = 3 * kMaxMapInstructions + 2;
constexpr size_t kMostTensors = kMaxMapInputs + 1;

/// One tile-sized value, and how it is made.
struct Value {
  enum class Source : uint8_t { Input, Literal, Loop };
  Source source = Source::Loop;
  DType type = DType::F32;
  bool uniform = false;  ///< It is the same for all elements, so it is made once and keeps its register.
  bool repeats = false;  ///< An input whose rows are all the same. It keeps its register for the next tile.
  uint16_t slot = 0;
  uint16_t last_use = 0;
  std::array<uint16_t, 3> operands{};  ///< Earlier values, or for an input the number of its tensor.
  Loop loop = nullptr;
  uint64_t literal = 0;
};

/// Turns a scalar program into values, with every conversion spelled out. The last value is the result as stored.
class Compiler {
 public:
  Compiler(const Routines& simd, const Problem& problem, const MapGeometry& geometry)
      : simd_(simd), problem_(problem), geometry_(geometry) {}

  /// Nothing if an operation does not take its operands' type.
  std::optional<std::vector<Value>> compile(const ScalarProgram& program) {
    values_.reserve(program.size() + 2);
    const bool copies = program.size() == 1 && program[0].op == ScalarOp::Input &&
                        problem_.inputs[program[0].operands[0]].dtype == problem_.result.dtype;
    if (copies) {
      read(program[0].operands[0]);
      return std::move(values_);
    }
    for (size_t i = 0; i < program.size(); ++i) {
      const std::optional<uint16_t> value = translate(program[i], program);
      if (!value) return std::nullopt;
      value_of_[i] = *value;
    }
    values_.resize(converted(value_of_[program.size() - 1], problem_.result.dtype) + size_t{1});
    return std::move(values_);
  }

 private:
  uint16_t add(const Value& value) {
    values_.push_back(value);
    return static_cast<uint16_t>(values_.size() - 1);
  }

  uint16_t read(uint16_t input) {
    const auto tensor = static_cast<uint16_t>(input + 1);
    const Strides& strides = geometry_.strides[tensor];
    return add({.source = Value::Source::Input,
                .type = problem_.inputs[input].dtype,
                .uniform = std::all_of(strides.begin(), strides.end(), [](int64_t stride) { return stride == 0; }),
                .repeats = strides.size() > 1 && strides[-2] == 0,
                .operands = {tensor}});
  }

  uint16_t apply(Loop loop, DType type, std::array<uint16_t, 3> operands) {
    const bool uniform = std::all_of(operands.begin(), operands.end(), [&](uint16_t i) { return values_[i].uniform; });
    return add({.type = type, .uniform = uniform, .operands = operands, .loop = loop});
  }

  uint16_t converted(uint16_t value, DType to) {
    const DType from = values_[value].type;
    if (from == to) return value;
    if (from != DType::F32 && to != DType::F32 && (is_half(from) || is_half(to))) {
      return converted(converted(value, DType::F32), to);
    }
    return apply(cast_loop(simd_, from, to), to, {value, value, value});
  }

  std::optional<uint16_t> translate(const Instruction& instruction, const ScalarProgram& program) {
    const DType type = computed_type(instruction.type);
    if (instruction.op == ScalarOp::Input) return converted(read(instruction.operands[0]), type);
    if (instruction.op == ScalarOp::Literal) {
      Value literal{.source = Value::Source::Literal, .type = type, .uniform = true};
      store_scalar(&literal.literal, type, instruction.literal);
      return add(literal);
    }
    const uint16_t first = value_of_[instruction.operands[0]];
    if (instruction.op == ScalarOp::Cast) return converted(converted(first, instruction.type), type);

    std::array<uint16_t, 3> operands{first, first, first};
    const auto arity = static_cast<size_t>(info_of(instruction.op).arity);
    for (size_t i = 1; i < arity; ++i) operands[i] = value_of_[instruction.operands[i]];
    if (instruction.op == ScalarOp::Pow && is_two(program[instruction.operands[1]])) {
      return apply(operation_loop(simd_, ScalarOp::Mul, type), type, {first, first, first});
    }
    const Loop loop = operation_loop(simd_, instruction.op, values_[operands[arity - 1]].type);
    if (!loop) return std::nullopt;
    return apply(loop, type, operands);
  }

  static bool is_two(const Instruction& instruction) {
    return instruction.op == ScalarOp::Literal && is_float(instruction.type) && instruction.literal.real == 2;
  }

  const Routines& simd_;
  const Problem& problem_;
  const MapGeometry& geometry_;
  std::vector<Value> values_;
  std::array<uint16_t, kMaxMapInstructions> value_of_{};
};

/// Gives each value a register that none of its operands has, and gives the number of registers.
int64_t assign_registers(std::vector<Value>& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i].source != Value::Source::Loop) continue;
    for (const uint16_t operand : values[i].operands) values[operand].last_use = static_cast<uint16_t>(i);
  }
  uint16_t count = 0;
  std::array<uint16_t, kMostValues> idle;
  size_t idle_count = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    Value& value = values[i];
    value.slot = value.uniform || value.repeats || idle_count == 0 ? count++ : idle[--idle_count];
    if (value.source != Value::Source::Loop) continue;
    for (const uint16_t index : value.operands) {
      Value& operand = values[index];
      if (operand.uniform || operand.repeats || operand.last_use != i) continue;
      idle[idle_count++] = operand.slot;
      operand.last_use = 0;
    }
  }
  return count;
}

/// A grid of tiles over a Map's loop. A tile's columns run along the last axis and its rows along the one before.
struct Tiling {
  Tiling(MapGeometry loop, int64_t capacity) : geometry(std::move(loop)) {
    if (geometry.shape.size() == 1) {
      geometry.shape.insert(0, 1);
      for (Strides& strides : geometry.strides) strides.insert(0, 0);
    }
    const std::optional<int> crossing = crossing_axis();
    move_to_rows(crossing.value_or(roomy_axis()));
    // A transposing tile is about square, so that it uses whole cache lines on both sides.
    constexpr int64_t kLines = 32;
    const int64_t width = crossing ? std::max(kLines, capacity / std::min(geometry.shape[-2], kLines)) : capacity;
    columns = std::min({geometry.shape[-1], width, capacity});
    rows = std::min(geometry.shape[-2], capacity / columns);
    grid = geometry.shape;
    grid[-1] = ceil_div(grid[-1], columns);
    grid[-2] = ceil_div(grid[-2], rows);
  }

  MapGeometry geometry;
  int64_t rows = 0, columns = 0;
  Shape grid;

 private:
  /// An axis along which an input is dense, if that is not the result's.
  std::optional<int> crossing_axis() const {
    for (const Strides& strides : geometry.strides) {
      for (int axis = 0; std::abs(strides[-1]) > 1 && axis + 1 < strides.size(); ++axis) {
        if (std::abs(strides[axis]) == 1) return axis;
      }
    }
    return std::nullopt;
  }

  /// The innermost other axis that makes a tile worth starting.
  int roomy_axis() const {
    constexpr int64_t kWorthwhile = 256;
    const Shape& shape = geometry.shape;
    int best = shape.size() - 2;
    for (int axis = best - 1; axis >= 0 && shape[best] * shape[-1] < kWorthwhile; --axis) {
      if (shape[axis] > shape[best]) best = axis;
    }
    return best;
  }

  void move_to_rows(int axis) {
    const auto move = [axis](Dims& dims) { std::rotate(dims.begin() + axis, dims.begin() + axis + 1, dims.end() - 1); };
    move(geometry.shape);
    for (Strides& strides : geometry.strides) move(strides);
  }
};

int64_t register_bytes(int64_t registers) { return kRegisterFileBytes / registers / 64 * 64; }

int64_t widest_element(const std::vector<Value>& values) {
  size_t widest = 1;
  for (const Value& value : values) widest = std::max(widest, size_of(value.type));
  return static_cast<int64_t>(widest);
}

class MapKernel final : public Kernel {
 public:
  MapKernel(Context context, MapGeometry geometry, std::vector<Value> values, int64_t count)
      : pool_(context.pool),
        values_(std::move(values)),
        register_bytes_(register_bytes(assign_registers(values_))),
        tiling_(std::move(geometry), register_bytes_ / widest_element(values_)),
        tiles_(element_count(tiling_.grid)),
        workers_(pool_.workers_for(count * static_cast<int64_t>(values_.size() + 3) / 4)) {
    name = "map";
  }

  void launch(Stream&, const Arguments& arguments) const override {
    pool_.run_ranges(tiles_, workers_, [&](int64_t first, int64_t last, int) {
      Frame frame;
      frame.tensors[0] = arguments.result.as<std::byte>();
      for (size_t i = 0; i < arguments.inputs.size(); ++i) frame.tensors[i + 1] = arguments.inputs[i].as<std::byte>();
      std::fill_n(frame.copied.begin(), values_.size(), Copied{});
      frame.rows = tiling_.rows;
      frame.columns = tiling_.columns;
      for (size_t i = 0; i < values_.size(); ++i) {
        if (values_[i].uniform) evaluate(i, frame, register_of(values_[i], frame));
      }
      locate(first, frame);
      for (int64_t tile = first; tile < last; ++tile, advance(frame)) run_tile(frame);
    });
  }

 private:
  /// What a register holds of an input.
  struct Copied {
    const void* data;
    int64_t rows, columns;

    bool operator==(const Copied&) const = default;
  };

  struct Frame {
    alignas(64) std::array<std::byte, kRegisterFileBytes> registers;
    std::array<const void*, kMostValues> places;
    std::array<Copied, kMostValues> copied;
    std::array<std::byte*, kMostTensors> tensors;
    Dims corner;
    int64_t rows, columns;
  };

  void* register_of(const Value& value, Frame& frame) const {
    return frame.registers.data() + value.slot * register_bytes_;
  }

  template <class Void>
  Block<Void> block_of(size_t tensor, DType type, const Frame& frame) const {
    const Strides& strides = tiling_.geometry.strides[tensor];
    int64_t offset = 0;
    for (int axis = 0; axis < frame.corner.size(); ++axis) offset += frame.corner[axis] * strides[axis];
    return {frame.tensors[tensor] + offset * static_cast<int64_t>(size_of(type)), strides[-2], strides[-1]};
  }

  template <class Void>
  static bool is_dense(Block<Void> block, const Frame& frame) {
    return (block.column == 1 || frame.columns == 1) && (block.row == frame.columns || frame.rows == 1);
  }

  /// Makes a value, in `room` unless it can be read where it lies.
  void evaluate(size_t index, Frame& frame, void* room) const {
    const Value& value = values_[index];
    auto& places = frame.places;
    places[index] = room;
    if (value.source == Value::Source::Loop) {
      const auto& [a, b, c] = value.operands;
      value.loop(room, places[a], places[b], places[c], frame.rows * frame.columns);
      return;
    }
    const Block<const void> block = value.source == Value::Source::Input
                                        ? block_of<const void>(value.operands[0], value.type, frame)
                                        : Block<const void>{&value.literal, 0, 0};
    if (is_dense(block, frame)) {
      places[index] = block.data;
    } else if (const Copied part{block.data, frame.rows, frame.columns};
               !value.repeats || std::exchange(frame.copied[index], part) != part) {
      copy_block({room, frame.columns, 1}, block, frame.rows, frame.columns, size_of(value.type));
    }
  }

  void locate(int64_t tile, Frame& frame) const {
    frame.corner = tiling_.grid;
    for (int axis = frame.corner.size() - 1; axis >= 0; --axis) {
      frame.corner[axis] = tile % tiling_.grid[axis];
      tile /= tiling_.grid[axis];
    }
    frame.corner[-2] *= tiling_.rows;
    frame.corner[-1] *= tiling_.columns;
  }

  void advance(Frame& frame) const {
    for (int axis = -1; axis >= -frame.corner.size(); --axis) {
      frame.corner[axis] += axis == -1 ? tiling_.columns : (axis == -2 ? tiling_.rows : 1);
      if (frame.corner[axis] < tiling_.geometry.shape[axis]) return;
      frame.corner[axis] = 0;
    }
  }

  void run_tile(Frame& frame) const {
    frame.rows = std::min(tiling_.rows, tiling_.geometry.shape[-2] - frame.corner[-2]);
    frame.columns = std::min(tiling_.columns, tiling_.geometry.shape[-1] - frame.corner[-1]);
    const size_t last = values_.size() - 1;
    const Value& result = values_[last];
    const Block<void> target = block_of<void>(0, result.type, frame);
    const auto write = [&](Block<const void> from) {
      copy_block(target, from, frame.rows, frame.columns, size_of(result.type));
    };
    if (result.source == Value::Source::Input)
      return write(block_of<const void>(result.operands[0], result.type, frame));

    for (size_t i = 0; i <= last; ++i) {
      if (values_[i].uniform) continue;
      evaluate(i, frame, i == last && is_dense(target, frame) ? target.data : register_of(values_[i], frame));
    }
    if (frame.places[last] != target.data) write({frame.places[last], frame.columns, 1});
  }

  ThreadPool& pool_;
  std::vector<Value> values_;
  int64_t register_bytes_;
  Tiling tiling_;
  int64_t tiles_;
  int workers_;
};

}  // namespace

Selection select(Context context, const Problem& problem, const op::Map& map) {
  if (map.program.size() > kMaxMapInstructions || problem.inputs.size() > kMaxMapInputs) {
    return {nullptr, "the program is larger than one Map may be"};
  }
  MapGeometry geometry = map_geometry(problem);
  std::optional<std::vector<Value>> values = Compiler(context.simd, problem, geometry).compile(map.program);
  if (!values) return {nullptr, "an operation of the program does not take its operands' type"};
  return {std::make_unique<MapKernel>(context, std::move(geometry), std::move(*values), problem.result.count())};
}

}  // namespace hotgraph::cpu
