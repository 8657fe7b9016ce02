#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/onnx/operator.h"

namespace hotgraph::onnx {

/// Stands for an omitted input or output, and for no step.
inline constexpr int kNone = -1;

/// One call of a lowering function. Inputs and outputs index FlatGraph::values.
struct Step {
  const Operator* row = nullptr;
  SourceId source = 0;
  std::vector<int> inputs, outputs;
  /// The token of the branch that the step lies in. While that is null, the step is skipped and its outputs are null.
  int guard = kNone;
};

struct FlatValue {
  int producer = kNone;
  ConstantPtr constant;  ///< For an input, its default.
};

/// A model with its names resolved, and both branches of each If laid out in line.
struct FlatGraph {
  std::vector<FlatValue> values;  ///< The model's inputs come first.
  std::vector<Step> steps;        ///< Each comes after those that it reads.
  std::vector<int> outputs;
  std::vector<const NodeProto*> sources;
  std::map<std::string, int> operator_counts;
};

/// The result points into `model`. Throws ModelError if the graph is inconsistent, and one UnsupportedError that lists
/// all that cannot be lowered.
FlatGraph flatten(const ModelProto& model);

}  // namespace hotgraph::onnx
