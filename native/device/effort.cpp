#include "device/effort.h"

#include <algorithm>

#include "base/overloaded.h"

namespace hotgraph {
namespace {

double count_of(const Operand& operand) { return static_cast<double>(operand.count()); }

/// An element that a stride of 0 repeats is read once.
double bytes_of(const Operand& operand) {
  auto bytes = static_cast<double>(size_of(operand.dtype));
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] != 0) bytes *= static_cast<double>(operand.shape[axis]);
  }
  return operand.present ? bytes : 0;
}

double bytes_of(const Problem& problem) {
  const double written = bytes_of(problem.result);
  double bytes = written;
  for (const Operand& input : problem.inputs) bytes += bytes_of(input);
  // Of a table, only the rows that are asked for.
  if (holds<op::Gather, op::Lookup>(problem.op)) bytes -= std::max(0.0, bytes_of(problem.inputs[0]) - written);
  return bytes;
}

double flops_of(const Problem& problem) {
  const std::span<const Operand> in = problem.inputs;
  const double results = count_of(problem.result);
  const auto size = [](const Operand& operand, int axis) { return static_cast<double>(operand.shape[axis]); };
  const auto products = [&](double depth) { return 2 * results * depth; };
  const auto is_arithmetic = [](const Instruction& instruction) { return instruction.op > ScalarOp::Cast; };
  return std::visit(
      Overloaded{
          [&](const op::Map& map) {
            return results * static_cast<double>(std::ranges::count_if(map.program, is_arithmetic));
          },
          [&](const op::MatMul&) { return products(size(in[0], -1)); },
          [&](const op::GatedProduct&) { return products(size(in[0], -1)); },
          [&](const op::BlockProduct&) { return products(size(in[0], -1)); },
          [&](const op::IntegerProduct&) { return products(size(in[1], -1)); },
          [&](const op::Conv&) { return products(count_of(in[1]) / size(in[1], 0)); },
          [&](const op::NormedConv&) { return products(count_of(in[1]) / size(in[1], 0)); },
          [&](const op::Linear& linear) {
            return products(size(in[0], -1)) * (linear.gate == op::Activation::None ? 1 : 2);
          },
          [&](const op::Attention& attention) {
            const double queries = size(in[0], 2), keys = size(in[1], 2);
            const double seen = attention.causal ? keys - (std::min(queries, keys) - 1) / 2 : keys;
            return 2 * (count_of(in[0]) + results) * seen;
          },
          [&](const op::Recurrence&) { return 2 * count_of(in[0]) * size(in[1], -1); },
          [&](const op::Pool& pool) { return results * static_cast<double>(element_count(pool.window.size)); },
          [&](const op::Reduce&) { return count_of(in[0]); },
          [&](const op::Scan&) { return results; },
          [&](const op::Norm& norm) { return results * (norm.centre ? 7 : 4); },
          [&](const op::RotatedNorm& rotated) { return results * (rotated.norm.centre ? 10 : 7); },
          [&](const op::Softmax&) { return results * 5; },
          [](const auto&) { return 0.0; },
      },
      problem.op);
}

double Ceilings::* arithmetic_of(const Problem& problem) {
  if (problem.result.dtype == DType::F64) return &Ceilings::f64;
  if (holds<op::IntegerProduct>(problem.op)) return &Ceilings::i8;
  if (holds<op::Linear>(problem.op)) return &Ceilings::f16;
  if (!holds<op::MatMul, op::Conv, op::Attention, op::BlockProduct, op::GatedProduct, op::NormedConv>(problem.op))
    return &Ceilings::f32;
  const auto* gated = std::get_if<op::GatedProduct>(&problem.op);
  const auto* product = gated != nullptr ? &gated->product : std::get_if<op::MatMul>(&problem.op);
  if (product != nullptr && (product->fp8 || (problem.precision == Precision::FP8 && problem.inputs[1].constant))) {
    return &Ceilings::f8;
  }
  if (is_half(problem.inputs[0].dtype)) return &Ceilings::f16;
  return problem.precision == Precision::TF32 ? &Ceilings::tf32 : &Ceilings::f32;
}

}  // namespace

Effort effort_of(const Problem& problem) { return {bytes_of(problem), flops_of(problem), arithmetic_of(problem)}; }

}  // namespace hotgraph
