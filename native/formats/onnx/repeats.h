#pragma once

#include <string>
#include <unordered_map>

#include "formats/onnx/operator.h"

namespace hotgraph::onnx {

/// Exporters spell out the same arithmetic on shapes in every layer, and it makes up most of a file's nodes. Within one
/// trace, this gives equal small constants one value, so that a step on such values need be lowered only once.
class Repeats {
 public:
  explicit Repeats(Builder& builder) : builder_(builder) {}

  Value constant(const ConstantPtr& constant);
  /// The first output of a step, from an equal step before it or else from `row.lower`.
  Value lower(const Operator& row, const Call& call);

 private:
  Value& slot_of(const Constant& constant);
  bool make_step_key(const Operator& row, const Call& call);

  Builder& builder_;
  std::unordered_map<std::string, Value> values_;
  std::string key_;  ///< Kept for its capacity.
};

}  // namespace hotgraph::onnx
