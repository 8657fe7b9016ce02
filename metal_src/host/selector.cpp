#include "host/selector.h"

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "device/effort.h"
#include "host/candidates.h"
#include "host/kernel.h"
#include "host/measure.h"

namespace hotgraph::metal {
namespace {

// About a fifth of what the first M1 can do.
constexpr double kFlopsPerSecond = 500e9;
constexpr double kBytesPerSecond = 15e9;

/// Which convolution is quicker differs from chip to chip, and from this size on it matters.
constexpr double kLeastRacedFlops = 4e9;

/// Whether a Map does no more with float64 than to pass it on, or choose between two.
bool only_moves_float64(const ScalarProgram& program) {
  return std::ranges::all_of(program, [&](const Instruction& step) {
    if (step.op == ScalarOp::Input || step.op == ScalarOp::Literal || step.op == ScalarOp::Where) return true;
    return step.type != DType::F64 && program[step.operands[0]].type != DType::F64;
  });
}

bool computes_in_float64(const Problem& problem) {
  if (const auto* map = std::get_if<op::Map>(&problem.op)) return !only_moves_float64(map->program);
  const auto* scatter = std::get_if<op::Scatter>(&problem.op);
  if (scatter != nullptr && scatter->kind == op::Scatter::Kind::Replace) return false;
  if (holds<op::Gather, op::Reinterpret, op::Sort>(problem.op)) return false;
  return problem.result.dtype == DType::F64 ||
         std::ranges::any_of(problem.inputs, [](const Operand& x) { return x.present && x.dtype == DType::F64; });
}

bool computes_in_fp8(const Problem& problem) {
  const auto* product = std::get_if<op::MatMul>(&problem.op);
  return product != nullptr &&
         (product->fp8 || (problem.precision == Precision::FP8 && is_float(problem.result.dtype)));
}

/// A trial makes up its tensors, which it can only do for those with no gaps.
bool is_worth_a_race(const Problem& problem, const Effort& effort) {
  return holds<op::Conv>(problem.op) && problem.inputs[op::kWeight].constant &&
         (problem.tune || effort.flops >= kLeastRacedFlops);
}

}  // namespace

Selection Selector::select(const Problem& problem) {
  if (computes_in_float64(problem)) return refuse("Apple's GPUs have no float64 arithmetic");
  if (computes_in_fp8(problem)) return refuse("Apple's GPUs have no FP8 arithmetic; ask for float16");

  const Effort effort = effort_of(problem);
  const size_t wanted = is_worth_a_race(problem, effort) ? 2 : 1;
  std::vector<std::unique_ptr<Kernel>> kernels;
  std::vector<std::string> refusals;
  for (const Candidate& candidate : candidates()) {
    if (kernels.size() == wanted || !candidate.handles(problem.op)) continue;
    Selection selection = candidate.select(queue_->context(), problem);
    if (selection.kernel) {
      auto& kernel = static_cast<MetalKernel&>(*selection.kernel);
      kernel.estimated_seconds = kernel.slowness * effort.flops / kFlopsPerSecond + effort.bytes / kBytesPerSecond;
      kernels.push_back(std::move(selection.kernel));
    } else {
      refusals.push_back(std::move(selection.refusal));
    }
  }
  if (kernels.empty()) return refuse(refusals.empty() ? "Metal has no kernel for this op" : join(refusals, "; "));
  return {std::move(kernels.size() == 2 && prefers(problem, *kernels[0], *kernels[1]) ? kernels[1] : kernels[0])};
}

bool Selector::prefers(const Problem& problem, const Kernel& first, const Kernel& second) {
  // Near a tie, chance should not decide how sums are rounded.
  constexpr double kMargin = 0.9;
  std::string key = cat(first.name, second.name, static_cast<const TensorType&>(problem.inputs[op::kWeight]));
  append_key(key, problem.op);
  const std::scoped_lock lock(mutex_);
  if (const auto found = verdicts_.find(key); found != verdicts_.end()) return found->second;
  try {
    return verdicts_[key] = trial_seconds(queue_, second, problem) < kMargin * trial_seconds(queue_, first, problem);
  } catch (const OutOfMemoryError&) {
    return false;
  }
}

}  // namespace hotgraph::metal
