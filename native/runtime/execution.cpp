#include "runtime/execution.h"

#include "base/text.h"

namespace hotgraph::detail {

Execution::Execution(Runtime& runtime, const Model& model, Splitter& splitter, const Program& program, Inputs inputs)
    : runtime_(runtime),
      courier_(runtime),
      model_(model),
      splitter_(splitter),
      program_(program),
      inputs_(std::move(inputs)),
      registers_(program.register_count) {
  for (size_t i = 0; i < inputs_.size(); ++i) registers_[i].data = inputs_[i];
  for (const auto& [input, items] : inputs_.sequences) registers_[input].sequence.emplace(items);
}

std::vector<Parameter> Execution::parameters(const Segment& segment) {
  std::vector<Register*> unread;
  std::vector<const Data*> sources;
  for (const auto& [reg, by_value] : segment.inputs) {
    Register& input = registers_[reg];
    if (input.sequence) fail<ModelError>(model_.name(), ": a sequence reaches a node that takes tensors");
    if (!by_value || input.known || !input.data) continue;
    unread.push_back(&input);
    sources.push_back(&*input.data);
  }
  const std::vector<HostTensor> values = courier_.read(sources);
  for (size_t i = 0; i < unread.size(); ++i) {
    unread[i]->known = Constant::literal(HostTensor::copy_of(values[i], values[i].data, values[i].strides));
  }

  std::vector<Parameter> parameters;
  parameters.reserve(segment.inputs.size());
  for (const auto& [reg, by_value] : segment.inputs) {
    const Register& input = registers_[reg];
    if (input.known && (by_value || !input.data)) {
      parameters.push_back({input.known->type(), input.known});
    } else {
      parameters.push_back({input.data ? std::optional(type_of(*input.data)) : std::nullopt, nullptr});
    }
  }
  return parameters;
}

ExecutablePtr Execution::plan(const Segment& segment, std::span<const Parameter> parameters) {
  try {
    ExecutablePtr executable =
        splitter_.cached(program_, segment, parameters, operands(segment, parameters), destination_);
    if (is_new(segment)) plans_.push_back(executable);
    return executable;
  } catch (const InputError& error) {
    throw InputError(explain_mismatch(model_, inputs_, error.what()));
  }
}

std::vector<const Data*> Execution::operands(const Segment& segment, std::span<const Parameter> parameters) const {
  std::vector<const Data*> operands;
  operands.reserve(parameters.size());

  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::optional<Data>& data = registers_[segment.inputs[i].reg].data;
    if (data && parameters[i].is_data()) operands.push_back(&*data);
  }
  return operands;
}

void Execution::run(const Segment& segment, Lane& lane) {
  lane.cancellation().check();
  if (!segment.outputs.empty()) launch(segment, lane);
  for (const Action& action : segment.actions) act(action, lane);
}

void Execution::launch(const Segment& segment, Lane& lane) {
  const std::vector<Parameter> known = parameters(segment);
  if (visit_ && is_new(segment)) visit_(*this, segment, known);
  if (visit_ && &segment == &program_.segments.back() && segment.actions.empty()) return;
  const ExecutablePtr executable = plan(segment, known);
  const std::vector<const Data*> sources = operands(segment, known);
  const auto store = [&](auto outputs) {
    for (size_t i = 0; i < segment.outputs.size(); ++i) {
      const auto& [output, value] = executable->results[i];
      Register& target = registers_[segment.outputs[i]];
      target.known = value;
      target.data.reset();
      if (output) target.data = std::move(outputs[*output]);
    }
  };
  if (executable->plan.outputs.empty()) {
    store(std::vector<Data>());
  } else if (executable->split) {
    store(splitter_.run(*executable->split, sources, courier_, lane));
  } else if (courier_.is_apart() && program_.is_one_plan() && destination_ == Side::Host && inputs_.are_on_host()) {
    store(lane.round_trip(executable, sources, inputs_.are_staged));
  } else {
    store(courier_.enqueue(lane, executable, sources));
  }
}

// A run that waits, and whose inputs are host arrays or its own, shares nothing with other runs. So it takes the lane's
// stream, where it can overlap with them and where no other thread's wait can take its fault.
void Execution::run_and_wait(Lane& lane, size_t fetched) {
  destination_ = fetched == program_.results.size() ? Side::Host : Side::Device;
  const bool on_host = inputs_.are_on_host();
  if (!runtime_.is_host() && (on_host || inputs_.are_private)) {
    courier_.keep_apart(lane.stream());
    if (!on_host) lane.stream().follow(runtime_.stream().handle());
  }
  try {
    run_on_device(lane);
    fetch_results(fetched);
  } catch (...) {
    if (courier_.is_apart()) courier_.stream().wait();  // Its tensors are about to be freed.
    throw;
  }
}

void Execution::rehearse(Lane& lane, Visitor visit) {
  destination_ = Side::Host;
  visit_ = std::move(visit);
  for (const Segment& segment : program_.segments) run(segment, lane);
}

void Execution::run_on_device(Lane& lane) {
  for (const Segment& segment : program_.segments) run(segment, lane);
  collect_results();
}

// The items of a sequence may be inputs, weights or each other, so the caller gets copies.
void Execution::collect_results() {
  results_.tensors.reserve(program_.results.size());
  for (const int reg : program_.results) {
    const Register& result = registers_[reg];
    std::optional<size_t>& count = results_.counts.emplace_back();
    results_.are_plain = results_.are_plain && result.data;
    if (result.data) {
      count = 1;
      // The mark of a loop must not follow the tensor into the caller's later runs.
      if (auto* tensor = std::get_if<Tensor>(&results_.tensors.emplace_back(*result.data))) tensor->stays = false;
    } else if (result.sequence) {
      count = result.sequence->items().size();
      for (const Data& item : result.sequence->items()) results_.tensors.emplace_back(courier_.copy(item));
    }
  }
}

void Execution::fetch_results(size_t count) {
  std::vector<const Data*> sources;
  for (size_t i = 0; i < count; ++i) {
    for (size_t left = results_.counts[i].value_or(0); left > 0; --left)
      sources.push_back(&results_.tensors[sources.size()]);
  }
  std::ranges::move(courier_.read(sources), results_.tensors.begin());
  // There may have been nothing to wait for, but the work must end before its tensors are freed.
  if (sources.empty() || sources.size() < results_.tensors.size()) runtime_.wait(courier_.stream());
}

}  // namespace hotgraph::detail
