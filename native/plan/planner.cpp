// Selects a kernel for each node, in the graph's order, and then places the tensors by their lifetimes.

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "base/text.h"
#include "ir/key.h"
#include "ir/printer.h"
#include "plan/arena.h"
#include "plan/plan.h"

namespace hotgraph {
namespace {

using Slot = Location::Slot;

/// A tensor as one step touches it.
struct Access {
  Operand operand;
  Location location;
};

/// `address` has the low bits that are known of it.
Operand operand_at(const Node& node, const Shape& shape, size_t address) {
  return {{node.dtype, shape}, node.strides, size_t{1} << std::countr_zero(address), true, node.is<op::Const>()};
}

/// The inputs that a value was made from, as far as a short search finds them.
std::vector<int> inputs_behind(Value value) {
  constexpr size_t kMaxNodes = 32;
  std::vector<int> found;
  std::vector<Value> seen{value};
  for (size_t i = 0; i < seen.size() && i < kMaxNodes; ++i) {
    if (const auto* input = seen[i]->as<op::Input>()) found.push_back(input->index);
    for (Value next : seen[i]->inputs) {
      if (next != nullptr && std::ranges::find(seen, next) == seen.end()) seen.push_back(next);
    }
  }
  return found;
}

/// Asks the back end once for each distinct problem, since a network repeats its layers.
class Choices {
 public:
  struct Choice {
    std::shared_ptr<const Kernel> kernel;
    std::string refusal;
    Effort effort;
  };

  explicit Choices(Backend& backend) : backend_(backend) {}

  const Choice& choose(const Problem& problem) {
    key_.clear();
    append_key(key_, problem.op);
    add_to_key(key_, problem.precision);
    add_operand(problem.result);
    for (const Operand& input : problem.inputs) add_operand(input);
    if (const auto found = known_.find(key_); found != known_.end()) return found->second;
    Selection selection = backend_.select(problem);
    const Effort effort = selection.kernel ? effort_of(problem) : Effort{};
    return known_[key_] = {std::move(selection.kernel), std::move(selection.refusal), effort};
  }

 private:
  void add_operand(const Operand& x) {
    add_to_key(key_, x.dtype, x.shape, x.strides, x.alignment, x.present, x.constant);
  }

  Backend& backend_;
  std::string key_;
  std::unordered_map<std::string, Choice> known_;
};

class Planner {
 public:
  Planner(const Graph& graph, Backend& backend, const PlanOptions& options)
      : graph_(graph), backend_(backend), options_(options), choices_(backend), homes_(graph.order().size()) {}

  Plan run() {
    plan_.steps.reserve(
        std::ranges::count_if(graph_.order(), [](Value x) { return !x->inputs.empty() && !is_view(x->op); }));
    for (Value output : graph_.outputs) {
      homes_[storage_of(output)->index] = {Slot::Output, plan_.outputs.size()};
      plan_.outputs.push_back(output->type());
    }
    for (const auto& [node, input] : options_.tenants) homes_[node->index] = {Slot::Input, static_cast<size_t>(input)};
    for (Value node : graph_.order()) schedule(node);
    if (!refusals_.empty()) {
      fail<UnsupportedError>(backend_.description(), " cannot run these nodes:\n  ", join(refusals_, "\n  "));
    }

    ArenaLayout layout = place_in_arena(lifetimes_);
    const auto place = [&](Location& location) {
      if (location.slot == Slot::Arena) location.offset += layout.offsets[location.index];
    };
    for (Step& step : plan_.steps) {
      std::ranges::for_each(step.inputs, place);
      place(step.result);
      place(step.scratch);
    }
    plan_.arena_bytes = layout.bytes;
    plan_.peak_live_bytes = layout.peak_live_bytes;
    plan_.lifetimes = std::move(lifetimes_);
    plan_.offsets = std::move(layout.offsets);
    return std::move(plan_);
  }

 private:
  int now() const { return static_cast<int>(plan_.steps.size()); }

  Location new_block(size_t bytes) {
    lifetimes_.push_back({round_up(bytes + options_.guard_bytes, kAlignment), now(), now()});
    return {Slot::Arena, lifetimes_.size() - 1};
  }

  void schedule(Value node) {
    Location& home = homes_[node->index];
    if (const auto* input = node->as<op::Input>()) home = {Slot::Input, static_cast<size_t>(input->index)};
    if (node->is<op::Input, op::Const>() || is_view(node->op) || node->count() == 0) return;
    if (home.slot == Slot::None) home = new_block(node->bytes());

    const auto* concat = node->as<op::Concat>();
    if (concat == nullptr) {
      add_step(*node, node->op, node->inputs, access(node, node->shape, 0));
      return;
    }
    int64_t start = 0;
    for (Value part : node->inputs) {
      const Access window = access(node, part->shape, start * node->strides[concat->axis]);
      if (!lies_at(part, window)) add_step(*node, copy_map(part->dtype), std::span(&part, 1), window);
      start += part->shape[concat->axis];
    }
  }

  /// Whether a part of a concatenation in an input's memory is already in its place.
  bool lies_at(Value part, const Access& window) {
    const Location at = access(part, part->shape, 0).location;
    return at.slot == Slot::Input && window.location.slot == Slot::Input && at.index == window.location.index &&
           at.offset == window.location.offset && same_strides(part->shape, part->strides, window.operand.strides);
  }

  Access access(Value value, const Shape& shape, int64_t start) {
    Value storage = storage_of(value);
    const size_t size = size_of(value->dtype);
    Location location = homes_[storage->index];
    location.offset = static_cast<size_t>(value->offset + start) * size;
    if (location.slot == Slot::Arena) lifetimes_[location.index].last = now();

    // The host reads inputs and mapped weights where they lie.
    const bool in_place = backend_.is_host() && (location.slot == Slot::Input || storage->is<op::Const>());
    const size_t base = in_place ? size : location.slot == Slot::Input ? kInputAlignment : kAlignment;
    return {operand_at(*value, shape, base | location.offset), location};
  }

  void add_step(const Node& node, const Op& op, std::span<const Value> inputs, const Access& result) {
    Step step;
    std::vector<Operand> operands(inputs.size());
    step.inputs.resize(inputs.size());
    step.sources = node.sources;
    if (!node.sources.empty()) step.origin = std::ranges::min(node.sources);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr) continue;
      auto [operand, location] = access(inputs[i], inputs[i]->shape, 0);
      if (holds<op::Map>(op)) {
        operand.strides = broadcast_strides(operand.shape, operand.strides, result.operand.shape);
        operand.constant = operand.constant && operand.count() == result.operand.count();
        operand.shape = result.operand.shape;
      }
      operands[i] = operand;
      step.inputs[i] = location;
      for (Value view = inputs[i]; is_view(view->op); view = view->inputs[0]) {
        step.sources.insert(step.sources.end(), view->sources.begin(), view->sources.end());
      }
    }
    std::ranges::sort(step.sources);
    step.sources.erase(std::ranges::unique(step.sources).begin(), step.sources.end());
    step.op = describe(node);
    step.type = static_cast<const TensorType&>(result.operand);

    const bool kept = options_.keeps_f32 && options_.keeps_f32(node);
    const Problem problem{op, operands, result.operand, kept ? Precision::Stored : options_.precision, options_.tune};
    const Choices::Choice& choice = choices_.choose(problem);
    if (!choice.kernel) {
      const bool named = !step.sources.empty() && options_.source_name;
      refusals_.push_back(
          cat(named ? options_.source_name(step.sources.back()) + ": " : "", step.op, ": ", choice.refusal));
      return;
    }
    step.kernel = choice.kernel;
    step.effort = choice.effort;
    if (options_.keep_problems) {
      step.problem = std::make_unique<StepProblem>(StepProblem{op, operands, result.operand, node.sources});
    }
    step.result = result.location;
    step.owned_bytes = node.is<op::Concat>() || result.location.slot == Slot::Input ? 0 : node.bytes();
    if (step.kernel->scratch_bytes > 0) step.scratch = new_block(step.kernel->scratch_bytes);
    if (node.is<op::Gather, op::Scatter>()) step.index_inputs = inputs_behind(inputs[1]);
    if (node.is<op::RegionPool>()) step.index_inputs = inputs_behind(inputs[2]);
    add_constants(step, inputs);
    plan_.steps.push_back(std::move(step));
  }

  /// Only now is it known in which form each constant is read.
  void add_constants(Step& step, std::span<const Value> inputs) {
    const auto& packings = step.kernel->packings;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto* leaf = inputs[i] != nullptr ? storage_of(inputs[i])->as<op::Const>() : nullptr;
      if (leaf == nullptr) continue;
      const auto packing = std::ranges::find(packings, static_cast<int>(i), &Packing::input);
      step.inputs[i].slot = Slot::Constant;
      step.inputs[i].index = plan_.constants.size();
      plan_.constants.push_back({leaf->value, inputs[i]->dtype, packing != packings.end() ? &*packing : nullptr});
    }
  }

  const Graph& graph_;
  Backend& backend_;
  const PlanOptions& options_;
  Choices choices_;
  Plan plan_;
  std::vector<Location> homes_;  ///< By node, for those that own memory.
  std::vector<Lifetime> lifetimes_;
  std::vector<std::string> refusals_;
};

}  // namespace

Plan make_plan(const Graph& graph, Backend& backend, const PlanOptions& options) {
  return Planner(graph, backend, options).run();
}

bool has_kernel(Backend& backend, const Node& node, Precision precision) {
  const DType dtype = node.is<op::Attention>() ? backend.compute_type(node.dtype, precision) : node.dtype;
  const size_t main_operands = node.is<op::Attention>() ? 3 : 1;
  const auto dense = [](DType type, const Shape& shape) {
    return Operand{{type, shape}, row_major(shape), kAlignment, true};
  };
  std::vector<Operand> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DType type = i < main_operands || dtype == DType::F64 ? dtype : DType::F32;
    if (node.inputs[i] != nullptr) inputs[i] = dense(type, node.inputs[i]->shape);
  }
  return backend.select({node.op, inputs, dense(dtype, node.shape), precision}).kernel != nullptr;
}

bool takes_as_placed(Backend& backend, const Node& node, Precision precision) {
  const auto placed = [](const Node& x) {
    return operand_at(x, x.shape, kInputAlignment | static_cast<size_t>(x.offset) * size_of(x.dtype));
  };
  std::vector<Operand> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i] != nullptr) inputs[i] = placed(*node.inputs[i]);
  }
  return backend.select({node.op, inputs, placed(node), precision}).kernel != nullptr;
}

}  // namespace hotgraph
