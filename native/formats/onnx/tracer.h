#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "formats/onnx/flat_graph.h"

namespace hotgraph::onnx {

/// When the elements of a value become known. A step's result is known no sooner than its inputs.
enum class Known : uint8_t {
  AtLoad,   ///< A weight: it depends on constants alone.
  AtTrace,  ///< It follows from shapes, and from values that the runtime has read.
  AtRun,
};

/// What one segment computes. Weights are not among its steps or inputs: whichever segment needs one traces it.
struct Schedule {
  std::vector<int> inputs, steps, outputs;
};

/// Runs the lowering functions for the segments of one program, from any thread.
class Tracer {
 public:
  Tracer(const FlatGraph& flat, std::vector<Known> known)
      : flat_(flat), known_(std::move(known)), folded_(flat.values.size()) {}

  std::vector<Value> trace(Builder& builder, const Schedule& schedule, std::span<const Value> inputs) const;

 private:
  class Pass;

  const FlatGraph& flat_;
  std::vector<Known> known_;
  mutable std::mutex mutex_;
  /// The weights that earlier traces derived, so that later ones need not lower their steps again.
  mutable std::vector<ConstantPtr> folded_;
};

}  // namespace hotgraph::onnx
