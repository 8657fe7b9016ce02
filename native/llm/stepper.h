#pragma once

#include <array>

#include "llm/graph.h"
#include "runtime/lane.h"

namespace hotgraph::llm {

/// A decoder's weights, plans and state on a device. Its work is queued on the runtime's stream. Not thread-safe.
class Stepper {
 public:
  Stepper(Checkpoint checkpoint, std::shared_ptr<detail::Runtime> runtime, const LanguageModelOptions& options);

  /// How many tokens of a prompt one step should take.
  int64_t chunk() const { return chunk_; }

  void set_sampling(const op::SampleSettings& settings);
  /// Writes tokens into the state from `position` on, and makes that the position.
  void feed(int64_t position, std::span<const int64_t> tokens);
  /// Queues a step over `count` tokens. The result is overwritten by the next step.
  detail::Tensor step(DecoderGraph::Output output, int64_t count);
  PlanInfo explain(int64_t count);

 private:
  std::vector<detail::Parameter> parameters(int64_t count) const;
  detail::ExecutablePtr plan(DecoderGraph::Output output, int64_t count);
  Address state(DecoderGraph::Input input) const { return addresses_[input - DecoderGraph::kTokens]; }

  std::shared_ptr<detail::Runtime> runtime_;
  DecoderGraph graph_;
  std::array<Program, 2> programs_;
  detail::Compiler compiler_;
  std::shared_ptr<detail::Block> state_;
  std::vector<Address> addresses_;
  detail::Lane lane_;
  detail::ExecutablePtr decode_;
  int64_t chunk_ = 0;
};

}  // namespace hotgraph::llm
