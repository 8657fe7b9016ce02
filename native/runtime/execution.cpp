#include "runtime/execution.h"

#include "base/text.h"

namespace hotgraph::detail {

Execution::Execution(Runtime& runtime, const Model& model, Compiler& compiler, const Program& program, Inputs inputs)
    : runtime_(runtime),
      model_(model),
      compiler_(compiler),
      program_(program),
      inputs_(std::move(inputs)),
      computed_(program.register_count - inputs_.size()),
      known_(program.register_count) {}

const std::optional<Data>& Execution::data(int reg) const {
  return std::cmp_less(reg, inputs_.size()) ? inputs_[reg] : computed_[reg - inputs_.size()];
}

const Data& Execution::result(int reg) const {
  const std::optional<Data>& value = data(reg);
  if (!value) fail<ModelError>(model_.name(), ": an output is computed only in a branch that was not taken");
  return *value;
}

std::vector<HostTensor> Execution::read(std::span<const Data* const> sources) const {
  std::vector<HostTensor> values;
  Stream& stream = apart_ != nullptr ? *apart_ : runtime_.stream();
  bool queued = false;
  for (const Data* source : sources) {
    const auto* tensor = std::get_if<Tensor>(source);
    if (tensor == nullptr) {
      values.push_back(std::get<HostTensor>(*source));
    } else if (runtime_.is_host()) {
      values.push_back({*tensor, tensor->strides, tensor->address().as<std::byte>(), tensor->block});
    } else {
      tensor->queue_download(values.emplace_back(HostTensor::allocate(*tensor)).data, stream);
      queued = true;
    }
  }
  if (queued) runtime_.wait(stream);
  return values;
}

std::vector<Parameter> Execution::parameters(const Segment& segment) {
  std::vector<int> unread;
  std::vector<const Data*> sources;
  for (const auto& [reg, by_value] : segment.inputs) {
    const std::optional<Data>& value = data(reg);
    if (!by_value || known_[reg] || !value) continue;
    unread.push_back(reg);
    sources.push_back(&*value);
  }
  const std::vector<HostTensor> values = read(sources);
  for (size_t i = 0; i < unread.size(); ++i) {
    known_[unread[i]] = Constant::literal(HostTensor::copy_of(values[i], values[i].data, values[i].strides));
  }

  std::vector<Parameter> parameters;
  parameters.reserve(segment.inputs.size());
  for (const auto& [reg, by_value] : segment.inputs) {
    const std::optional<Data>& value = data(reg);
    if (known_[reg] && (by_value || !value)) {
      parameters.push_back({known_[reg]->type(), known_[reg]});
    } else {
      parameters.push_back({value ? std::optional(type_of(*value)) : std::nullopt, nullptr});
    }
  }
  return parameters;
}

ExecutablePtr Execution::plan(const Segment& segment, std::span<const Parameter> parameters) {
  try {
    return plans_.emplace_back(compiler_.cached(program_, segment, parameters));
  } catch (const InputError& error) {
    throw InputError(explain_mismatch(model_, inputs_, error.what()));
  }
}

std::vector<const Data*> Execution::operands(const Segment& segment, std::span<const Parameter> parameters) const {
  std::vector<const Data*> operands;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].is_data()) operands.push_back(&result(segment.inputs[i].reg));
  }
  return operands;
}

void Execution::run(const Segment& segment, Lane& lane) {
  const std::vector<Parameter> known = parameters(segment);
  const ExecutablePtr executable = plan(segment, known);
  const std::vector<const Data*> sources = operands(segment, known);
  const auto store = [&](const auto& outputs) {
    for (size_t i = 0; i < segment.outputs.size(); ++i) {
      const auto& [output, value] = executable->results[i];
      known_[segment.outputs[i]] = value;
      if (output) computed_[segment.outputs[i] - inputs_.size()] = outputs[*output];
    }
  };
  if (apart_ == nullptr) {
    store(lane.enqueue(executable, sources));
  } else if (program_.segments.size() == 1) {
    store(lane.round_trip(executable, sources));
  } else {
    store(lane.enqueue_apart(executable, sources));
  }
}

// A run between host arrays shares nothing with other runs, so it takes the lane's stream, where it can overlap with
// them and where no other thread's wait can take its fault.
void Execution::run_to_host(Lane& lane) {
  const auto on_device = [](const std::optional<Data>& input) {
    return input && std::holds_alternative<Tensor>(*input);
  };
  if (!runtime_.is_host() && std::ranges::none_of(inputs_, on_device)) apart_ = &lane.stream();
  try {
    for (const Segment& segment : program_.segments) run(segment, lane);
    fetch_results();
  } catch (...) {
    if (apart_ != nullptr) apart_->wait();  // Its tensors are about to be freed.
    throw;
  }
}

void Execution::fetch_results() {
  const std::vector<HostTensor> values = host_results();
  for (size_t i = 0; i < values.size(); ++i) computed_[program_.results[i] - inputs_.size()] = values[i];
}

std::vector<Tensor> Execution::device_results() const {
  std::vector<Tensor> results;
  results.reserve(program_.results.size());
  for (const int reg : program_.results) results.push_back(std::get<Tensor>(result(reg)));
  return results;
}

std::vector<HostTensor> Execution::host_results() const {
  std::vector<const Data*> sources;
  sources.reserve(program_.results.size());
  for (const int reg : program_.results) sources.push_back(&result(reg));
  return read(sources);
}

}  // namespace hotgraph::detail
