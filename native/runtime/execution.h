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
  /// Plans and queues the segment. With `to_host`, it may wait and leave its results in host memory.
  void run(const Segment& segment, Lane& lane, bool to_host);

  std::vector<Tensor> device_results() const;
  std::vector<HostTensor> host_results() const;
  const std::vector<ExecutablePtr>& plans() const { return plans_; }
  const Inputs& inputs() const { return inputs_; }

 private:
  const std::optional<Data>& data(int reg) const;
  const Data& result(int reg) const;
  std::vector<HostTensor> read(std::span<const Data* const> sources) const;

  Runtime& runtime_;
  const Model& model_;
  Compiler& compiler_;
  const Program& program_;
  Inputs inputs_;
  std::vector<std::optional<Data>> computed_;  ///< The registers that follow the inputs.
  std::vector<ConstantPtr> known_;             ///< By register.
  std::vector<ExecutablePtr> plans_;
};

}  // namespace hotgraph::detail
