// The work on 8-bit codes between the products of a quantized graph, with the very results of the general kernels. A
// Map that quantizes one term or two is one loop, which its division bounds. A longer Map of one tensor of codes is a
// table of its 256 results.

#include <numeric>

#include "cpu/integer_product.h"
#include "cpu/window.h"

namespace hotgraph::cpu {
namespace {

bool is_uniform(const Operand& input) {
  return same_strides(input.shape, input.strides, Dims::filled(input.rank(), 0));
}

/// A float32 or a uint8 that is the same for all elements: a literal, or the first element of an input.
struct Number {
  float literal = 0;
  int index = -1;
  bool is_byte = false;

  float in(const Arguments& arguments) const {
    if (index < 0) return literal;
    return is_byte ? static_cast<float>(*input<uint8_t>(arguments, index)) : *input<float>(arguments, index);
  }
};

struct Term {
  int index = -1;
  bool is_codes = false;
  Number zero{}, scale{1};
};

/// A CodeFormula, by where its operands are.
struct Formula {
  std::array<Term, 2> terms;
  bool multiplies = false, rectifies = false;
  Number divisor{1}, zero{};
};

/// Reads a program backwards from its result.
class FormulaReader {
 public:
  FormulaReader(const Problem& problem, const ScalarProgram& program) : problem_(problem), program_(program) {}

  std::optional<Formula> read() const {
    const Instruction* at = &program_.back();
    Formula formula;
    Number least{-1}, most{-1};
    if (at->type != DType::U8 || !skip(at, ScalarOp::Cast)) return std::nullopt;
    take(at, ScalarOp::Min, most);
    take(at, ScalarOp::Max, least);
    take(at, ScalarOp::Add, formula.zero);
    if (most.literal != 255 || least.literal != 0 || least.index >= 0 || !skip(at, ScalarOp::Round))
      return std::nullopt;
    take(at, ScalarOp::Div, formula.divisor);
    if (read_term(at, formula.terms[0])) return formula;
    formula.rectifies =
        formula.zero.index < 0 && formula.divisor.index < 0 && formula.divisor.literal > 0 && skip(at, ScalarOp::Relu);
    formula.multiplies = at->op == ScalarOp::Mul;
    const bool fits = (formula.multiplies || at->op == ScalarOp::Add) && at->type == DType::F32 &&
                      read_term(operand(at, 0), formula.terms[0]) && read_term(operand(at, 1), formula.terms[1]);
    // A NaN, which only floats can hold, would pass Relu.
    const bool hides_nan = formula.rectifies && !std::ranges::all_of(formula.terms, &Term::is_codes);
    return fits && !hides_nan ? std::optional(formula) : std::nullopt;
  }

 private:
  const Instruction* operand(const Instruction* at, size_t i) const { return &program_[at->operands[i]]; }

  bool reads(const Instruction* at, DType dtype) const {
    return at->op == ScalarOp::Input && at->type == dtype && problem_.inputs[at->operands[0]].dtype == dtype;
  }
  bool widens(const Instruction* at) const { return at->op == ScalarOp::Cast && at->type == DType::F32; }

  /// Steps over an operation on a float32.
  bool skip(const Instruction*& at, ScalarOp op) const {
    if (at->op != op || operand(at, 0)->type != DType::F32) return false;
    at = operand(at, 0);
    return true;
  }

  /// The same if its second operand is a number.
  void take(const Instruction*& at, ScalarOp op, Number& number) const {
    if (at->op != op || at->type != DType::F32) return;
    const bool is_byte = widens(operand(at, 1));
    const Instruction* source = is_byte ? operand(operand(at, 1), 0) : operand(at, 1);
    const DType dtype = is_byte ? DType::U8 : DType::F32;
    if (source->op == ScalarOp::Literal && source->type == dtype) {
      number = {is_byte ? static_cast<float>(source->literal.integer) : static_cast<float>(source->literal.real)};
    } else if (reads(source, dtype) && is_uniform(problem_.inputs[source->operands[0]])) {
      number = {.index = source->operands[0], .is_byte = is_byte};
    } else {
      return;
    }
    at = operand(at, 0);
  }

  bool read_term(const Instruction* at, Term& term) const {
    term = {.is_codes = !reads(at, DType::F32)};
    if (term.is_codes) {
      take(at, ScalarOp::Mul, term.scale);
      take(at, ScalarOp::Sub, term.zero);
      if (!widens(at) || !reads(operand(at, 0), DType::U8)) return false;
      at = operand(at, 0);
    }
    term.index = at->operands[0];
    return true;
  }

  const Problem& problem_;
  const ScalarProgram& program_;
};

/// A Map's loop as runs along an axis on which one or two inputs are dense. A piece is part of a run, or several.
class Runs {
 public:
  /// The numbers of the inputs, or -1; and where in each a run starts.
  using Pair = std::array<int64_t, 2>;

  /// The result may have short steps along that axis, as an image has whose planes become channels-last.
  static std::optional<Runs> along(const Problem& problem, Pair inputs) {
    constexpr int64_t kShortestRun = 16, kLongestStep = 8;
    MapGeometry loop = map_geometry(problem);
    const auto strides_of = [&](int64_t input) { return loop.strides[input < 0 ? inputs[0] + 1 : input + 1]; };
    loop.strides = {loop.strides[0], strides_of(inputs[0]), strides_of(inputs[1])};
    for (int axis = loop.shape.size() - 1; axis >= 0; --axis) {
      const bool is_dense = loop.strides[1][axis] == 1 && loop.strides[2][axis] == 1;
      if (is_dense && loop.shape[axis] >= kShortestRun && loop.strides[0][axis] <= kLongestStep)
        return Runs(std::move(loop), axis);
    }
    return std::nullopt;
  }

  int64_t pieces() const { return element_count(outer_.shape) * ceil_div(rows_, piece_rows_) * parts_; }

  /// Has fill(starts, codes, count) make each run of one piece of the result.
  template <class Fill>
  void write(int64_t piece, uint8_t* result, const Fill& fill) const {
    const int64_t bands = ceil_div(rows_, piece_rows_), column = piece % parts_ * kPiece;
    const int64_t first = piece / parts_ % bands * piece_rows_, count = std::min(kPiece, length_ - column),
                  step = step_;
    std::array<int64_t, 3> corner{column * step, column, column};
    for (size_t i = 0; i < corner.size(); ++i)
      corner[i] += offset_of(piece / (parts_ * bands), outer_.shape, outer_.strides[i]);
    for (int64_t row = first; row < std::min(rows_, first + piece_rows_); ++row) {
      std::array<uint8_t, kPiece> codes;
      uint8_t* to = result + corner[0] + row * row_steps_[0];
      fill(Pair{corner[1] + row * row_steps_[1], corner[2] + row * row_steps_[2]}, step == 1 ? to : codes.data(),
           count);
      for (int64_t i = 0; step != 1 && i < count; ++i) to[i * step] = codes[i];
    }
  }

 private:
  static constexpr int64_t kPiece = 8192;

  Runs(MapGeometry loop, int axis)
      : outer_(std::move(loop)), length_(outer_.shape[axis]), step_(outer_.strides[0][axis]) {
    drop(axis);
    if (!outer_.shape.empty()) {
      rows_ = outer_.shape[-1];
      for (size_t i = 0; i < row_steps_.size(); ++i) row_steps_[i] = outer_.strides[i][-1];
      drop(outer_.shape.size() - 1);
    }
    parts_ = ceil_div(length_, kPiece);
    piece_rows_ = std::max({kPiece / length_, step_, int64_t{1}});
  }

  void drop(int axis) {
    outer_.shape.erase(axis);
    for (Strides& strides : outer_.strides) strides.erase(axis);
  }

  MapGeometry outer_;
  int64_t length_, step_, parts_ = 0;
  int64_t rows_ = 1, piece_rows_ = 0;
  std::array<int64_t, 3> row_steps_{};
};

Selection quantizing_kernel(Context context, const Problem& problem, const Formula& formula, Runs runs) {
  const int workers = context.pool.workers_for(problem.result.count());
  return kernel_of("quantize", [=, runs = std::move(runs)](Stream&, const Arguments& arguments) {
    const auto term_at = [&](const Term& term) {
      return CodeTerm{nullptr, term.is_codes, term.zero.in(arguments), term.scale.in(arguments)};
    };
    const float zero = formula.zero.in(arguments);
    const CodeFormula numbers{term_at(formula.terms[0]),
                              term_at(formula.terms[1]),
                              formula.multiplies,
                              formula.divisor.in(arguments),
                              zero,
                              formula.rectifies ? std::max(zero, 0.0F) : 0};
    context.pool.run_ranges(runs.pieces(), workers, [&](int64_t first, int64_t last, int) {
      CodeFormula piece = numbers;
      const auto fill = [&](Runs::Pair starts, uint8_t* codes, int64_t count) {
        const auto start_of = [&](const Term& term, int64_t start) -> const void* {
          if (term.index < 0) return nullptr;
          return input<std::byte>(arguments, term.index) + start * (term.is_codes ? 1 : 4);
        };
        piece.left.data = start_of(formula.terms[0], starts[0]);
        piece.right.data = start_of(formula.terms[1], starts[1]);
        context.simd.integer().encode(piece, codes, count);
      };
      for (int64_t i = first; i < last; ++i) runs.write(i, arguments.result.as<uint8_t>(), fill);
    });
  });
}

/// The general kernel fills the table at each launch, since the numbers may be inputs.
class TableKernel final : public Kernel {
 public:
  static constexpr int64_t kEntries = 256;

  TableKernel(Context context, std::unique_ptr<Kernel> filler, int index, Runs runs, int64_t count)
      : context_(context),
        filler_(std::move(filler)),
        index_(index),
        runs_(std::move(runs)),
        workers_(context.pool.workers_for(count)) {
    name = "code_table";
    scratch_bytes = filler_->scratch_bytes;
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    alignas(kAlignment) std::array<uint8_t, kEntries> every_code, table;
    std::iota(every_code.begin(), every_code.end(), uint8_t{0});
    const Buffer source(every_code.data(), kEntries), target(table.data(), kEntries);
    std::array<Address, kMaxMapInputs> inputs;
    std::ranges::copy(arguments.inputs, inputs.begin());
    inputs[index_] = {&source};
    filler_->launch(stream, {std::span(inputs).first(arguments.inputs.size()), {&target}, arguments.scratch});

    const auto fill = [&](Runs::Pair starts, uint8_t* codes, int64_t count) {
      context_.simd.integer().translate(table.data(), input<uint8_t>(arguments, index_) + starts[0], codes, count);
    };
    context_.pool.run(runs_.pieces(), workers_,
                      [&](int64_t piece, int) { runs_.write(piece, arguments.result.as<uint8_t>(), fill); });
  }

 private:
  Context context_;
  std::unique_ptr<Kernel> filler_;
  int index_;
  Runs runs_;
  int workers_;
};

Selection table_kernel(Context context, const Problem& problem, const op::Map& map) {
  // A look-up takes about as long as this many instructions do for an element.
  constexpr size_t kShortestProgram = 8;
  const auto varying = std::ranges::find_if_not(problem.inputs, is_uniform);
  if (map.program.size() < kShortestProgram || problem.result.count() < 4 * TableKernel::kEntries ||
      varying == problem.inputs.end() || size_of(varying->dtype) != 1 || varying->dtype == DType::Bool ||
      !std::all_of(varying + 1, problem.inputs.end(), is_uniform)) {
    return {};
  }
  const auto index = static_cast<int>(varying - problem.inputs.begin());
  std::optional<Runs> runs = Runs::along(problem, {index, -1});
  if (!runs) return {};
  const auto entries = [](const Operand& like, int64_t stride) {
    return Operand{{like.dtype, {TableKernel::kEntries}}, {stride}, size_of(like.dtype), true};
  };
  std::vector<Operand> inputs;
  for (const Operand& input : problem.inputs) inputs.push_back(entries(input, &input == &*varying ? 1 : 0));
  Selection filler = select(context, {problem.op, inputs, entries(problem.result, 1)}, map);
  if (!filler.kernel) return {};
  return {std::make_unique<TableKernel>(context, std::move(filler.kernel), index, std::move(*runs),
                                        problem.result.count())};
}

void take_largest(const Patch<uint8_t>& patch, uint8_t* y) {
  const int64_t channels = patch.channels;
  std::fill_n(y, patch.pixels * channels, 0);
  for (int64_t pixel = 0; pixel < patch.pixels; ++pixel, y += channels) {
    for_each_tap(patch, [&](int64_t tap, int64_t) {
      const uint8_t* x = patch.x + pixel * patch.pixel_step + tap;
      std::transform(x, x + channels, y, y, [](uint8_t a, uint8_t b) { return a < b ? b : a; });
    });
  }
}

}  // namespace

Selection select_for_codes(Context context, const Problem& problem, const op::Map& map) {
  if (size_of(problem.result.dtype) != 1 || problem.inputs.size() > kMaxMapInputs) return {};
  if (const std::optional<Formula> formula = FormulaReader(problem, map.program).read()) {
    if (std::optional<Runs> runs = Runs::along(problem, {formula->terms[0].index, formula->terms[1].index})) {
      return quantizing_kernel(context, problem, *formula, std::move(*runs));
    }
  }
  return table_kernel(context, problem, map);
}

Selection select_for_codes(Context context, const Problem& problem, const op::Pool& pool) {
  if (problem.result.dtype != DType::U8 || pool.kind != op::Pool::Kind::Max) return {};
  const WindowGeometry window = window_geometry(problem, pool.window);
  const int workers = context.pool.workers_for(problem.result.count() * window.taps() / 8);
  return kernel_of("pool_uint8", [=](Stream&, const Arguments& arguments) {
    context.pool.run(line_count(window), workers, [&](int64_t line, int) {
      uint8_t* y = arguments.result.as<uint8_t>() + line * window.out[2] * window.in_channels;
      for_each_patch<uint8_t>(window, input<uint8_t>(arguments, 0), line, [&](const auto& patch, const auto& out) {
        take_largest(patch, y + out[2] * patch.channels);
      });
    });
  });
}

}  // namespace hotgraph::cpu
