#include "formats/onnx/tracer.h"

#include "formats/context.h"
#include "formats/onnx/repeats.h"

namespace hotgraph::onnx {

/// The state of one trace.
class Tracer::Pass {
 public:
  Pass(const Tracer& tracer, Builder& builder)
      : tracer_(tracer), flat_(tracer.flat_), builder_(builder), repeats_(builder), values_(flat_.values.size()) {}

  std::vector<Value> run(const Schedule& schedule, std::span<const Value> inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) values_[schedule.inputs[i]] = inputs[i];
    for (const int index : schedule.steps) {
      const Step& step = flat_.steps[index];
      if (step.guard != kNone && !values_[step.guard]) continue;
      for (const int input : step.inputs) trace_if_weight(input);
      lower(step, Blame::Inputs);
    }
    std::vector<Value> outputs;
    outputs.reserve(schedule.outputs.size());
    for (const int output : schedule.outputs) {
      trace_if_weight(output);
      outputs.push_back(values_[output]);
    }
    builder_.set_source(std::nullopt);
    return outputs;
  }

 private:
  bool is_weight(int value) const { return value == kNone || tracer_.known_[value] == Known::AtLoad; }
  bool is_untraced_weight(int value) const { return value != kNone && is_weight(value) && !values_[value]; }

  void trace_if_weight(int root) {
    if (!is_untraced_weight(root)) return;
    pending_.push_back(root);
    while (!pending_.empty()) {
      const int value = pending_.back();
      if (values_[value] || recall(value)) {
        pending_.pop_back();
        continue;
      }
      const Step& step = flat_.steps[flat_.values[value].producer];
      const size_t waiting = pending_.size();
      for (const int input : step.inputs) {
        if (is_untraced_weight(input)) pending_.push_back(input);
      }
      if (pending_.size() == waiting) fold(step);
    }
  }

  bool recall(int value) {
    ConstantPtr constant = flat_.values[value].constant;
    if (!constant) {
      const std::scoped_lock lock(tracer_.mutex_);
      constant = tracer_.folded_[value];
    }
    if (!constant) return false;
    builder_.set_source(std::nullopt);
    values_[value] = repeats_.constant(constant);
    return true;
  }

  void fold(const Step& step) {
    builder_.folded([&] { return lower(step, Blame::Model); });
    const std::scoped_lock lock(tracer_.mutex_);
    for (const int output : step.outputs) {
      if (output == kNone) continue;
      if (const auto* folded = values_[output]->as<op::Const>()) tracer_.folded_[output] = folded->value;
    }
  }

  Value lower(const Step& step, Blame blame) {
    uint32_t weights = ~0U;
    arguments_.clear();
    for (const int input : step.inputs) {
      if (!is_weight(input) && arguments_.size() < 32) weights &= ~(1U << arguments_.size());
      arguments_.push_back(input == kNone ? nullptr : values_[input]);
    }
    results_.assign(step.outputs.size(), nullptr);

    const NodeProto& node = *flat_.sources[step.source];
    builder_.set_source(step.source);
    try {
      const Call call(node, builder_, arguments_, weights, results_);
      results_[0] = blame == Blame::Model ? step.row->lower(builder_, call) : repeats_.lower(*step.row, call);
      for (size_t i = 0; i < results_.size(); ++i) {
        if (step.outputs[i] == kNone) continue;
        if (!results_[i] && !step.row->gives_null) fail<ModelError>("it has no output ", i);
        values_[step.outputs[i]] = results_[i];
      }
    } catch (const Error&) {
      rethrow_in(node.describe(), blame);
    }
    return results_[0];
  }

  const Tracer& tracer_;
  const FlatGraph& flat_;
  Builder& builder_;
  Repeats repeats_;
  std::vector<Value> values_;
  // Kept between steps for their capacity.
  std::vector<Value> arguments_, results_;
  std::vector<int> pending_;
};

std::vector<Value> Tracer::trace(Builder& builder, const Schedule& schedule, std::span<const Value> inputs) const {
  return Pass(*this, builder).run(schedule, inputs);
}

}  // namespace hotgraph::onnx
