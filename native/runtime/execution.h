#pragma once

#include <functional>

#include "runtime/feeds.h"

namespace hotgraph::detail {

/// One pass through a program: its registers, and the plans that it used.
class Execution {
 public:
  Execution(Runtime& runtime, const Model& model, Compiler& compiler, const Program& program, Inputs inputs);

  /// Reads the values that decide the segment's shapes, with one wait for all of them.
  std::vector<Parameter> parameters(const Segment& segment);
  ExecutablePtr plan(const Segment& segment, std::span<const Parameter> parameters);
  /// The tensors that the segment's plan takes, in its order.
  std::vector<const Data*> operands(const Segment& segment, std::span<const Parameter> parameters) const;
  /// Plans and queues the segment.
  void run(const Segment& segment, Lane& lane);
  /// Runs every segment, waits, and leaves the results in host memory.
  void run_to_host(Lane& lane);

  std::vector<Tensor> device_results() const;
  std::vector<HostTensor> host_results() const;
  const std::vector<ExecutablePtr>& plans() const { return plans_; }
  const Program& program() const { return program_; }
  const Inputs& inputs() const { return inputs_; }

 private:
  const std::optional<Data>& data(int reg) const;
  const Data& result(int reg) const;
  std::vector<HostTensor> read(std::span<const Data* const> sources) const;

  void fetch_results();

  Runtime& runtime_;
  /// The lane's own stream, for a run that keeps apart from the runtime's.
  Stream* apart_ = nullptr;
  const Model& model_;
  Compiler& compiler_;
  const Program& program_;
  Inputs inputs_;
  std::vector<std::optional<Data>> computed_;  ///< The registers that follow the inputs.
  std::vector<ConstantPtr> known_;             ///< By register.
  std::vector<ExecutablePtr> plans_;
};

}  // namespace hotgraph::detail
