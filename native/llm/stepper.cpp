#include "llm/stepper.h"

#include "base/text.h"
#include "runtime/checks.h"

namespace hotgraph::llm {
namespace {

/// A chunk reads each weight once, and cannot be interrupted. On the CPU its time grows with the model.
int64_t chunk_for(const detail::Runtime& runtime, const Plan& plan) {
  if (!runtime.is_host()) return 512;
  size_t bytes = 0;
  for (const ConstantUse& constant : plan.constants) bytes += constant.bytes();
  return bytes < size_t{1} << 30 ? 128 : 32;
}

Program program_for(const DecoderGraph& graph, int output) { return graph.program(std::span(&output, 1), {}); }

}  // namespace

Stepper::Stepper(Checkpoint checkpoint, std::shared_ptr<detail::Runtime> runtime, const LanguageModelOptions& options)
    : runtime_(std::move(runtime)),
      graph_(std::move(checkpoint), options.kv_dtype),
      programs_{program_for(graph_, DecoderGraph::kNextToken), program_for(graph_, DecoderGraph::kLogits)},
      compiler_(graph_, runtime_,
                {.fuse = options.fuse, .checks = options.checks, .stream_weights = options.stream_weights}),
      lane_(runtime_, options.checks) {
  // The cache comes first, so that a context that does not fit fails before the weights are read.
  size_t bytes = 0;
  for (const TensorType& type : std::span(graph_.input_types()).subspan(DecoderGraph::kTokens)) {
    addresses_.push_back({nullptr, bytes});
    if (__builtin_add_overflow(bytes, round_up(type.bytes(), kAlignment), &bytes))
      fail<OutOfMemoryError>("the KV cache is too large");
  }
  state_ = runtime_->allocate(bytes, detail::Use::Arena);
  for (Address& address : addresses_) address = state_->address(address.offset);
  if (options.checks) detail::poison(runtime_->stream(), state_->address(), bytes);

  const Program& program = programs_[DecoderGraph::kNextToken];
  decode_ = compiler_.compile(program, program.segments[0], parameters(1), options.on_progress);
  chunk_ = chunk_for(*runtime_, decode_->plan);
}

std::vector<detail::Parameter> Stepper::parameters(int64_t count) const {
  std::vector<detail::Parameter> parameters;
  for (const TensorType& type : graph_.input_types()) parameters.push_back({type, nullptr});
  parameters[DecoderGraph::kCount].value = Constant::literal(HostTensor::copy_of({DType::I64, {}}, &count, {}));
  return parameters;
}

detail::ExecutablePtr Stepper::plan(DecoderGraph::Output output, int64_t count) {
  if (output == DecoderGraph::kNextToken && count == 1) return decode_;
  const Program& program = programs_.at(output);
  return compiler_.cached(program, program.segments[0], parameters(count));
}

void Stepper::set_sampling(const op::SampleSettings& settings) {
  runtime_->stream().upload(state(DecoderGraph::kSettings), &settings, sizeof settings);
}

void Stepper::feed(int64_t position, std::span<const int64_t> tokens) {
  Address first = state(DecoderGraph::kTokens);
  first.offset += static_cast<size_t>(position) * sizeof(int64_t);
  runtime_->stream().upload(first, tokens.data(), tokens.size_bytes());
  runtime_->stream().upload(state(DecoderGraph::kPosition), &position, sizeof position);
}

detail::Tensor Stepper::step(DecoderGraph::Output output, int64_t count) {
  return lane_.run_on_state(plan(output, count), addresses_)[0];
}

PlanInfo Stepper::explain(int64_t count) { return compiler_.explain(*plan(DecoderGraph::kNextToken, count)); }

}  // namespace hotgraph::llm
