#pragma once

#include <initializer_list>
#include <limits>
#include <span>
#include <string>
#include <string_view>

#include "formats/onnx/proto.h"
#include "ir/model.h"

namespace hotgraph::onnx {

/// One node as its lowering function sees it, with the shapes of this trace.
class Call {
 public:
  /// Bit i of `weights` is set if input i is absent or depends on constants alone.
  Call(const NodeProto& proto, Builder& builder, std::span<const Value> inputs, uint32_t weights,
       std::span<Value> outputs)
      : node(proto), opset(proto.opset), builder_(builder), inputs_(inputs), weights_(weights), outputs_(outputs) {}

  const NodeProto& node;
  const int64_t opset;  ///< The version of the node's own domain.

  size_t input_count() const { return inputs_.size(); }
  /// Throws ModelError if the input is absent.
  Value operator[](size_t index) const;
  /// Null if the input is absent.
  Value optional(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }

  // The elements of an input that the operator's row lists as `by_value`. An absent input has none.
  std::vector<int64_t> integers(size_t index) const;
  std::vector<double> reals(size_t index) const;
  /// The element of an input that must have just one.
  Scalar scalar(size_t index) const;
  /// A list that was an attribute in early opsets and is an input in later ones.
  std::vector<int64_t> integers(std::string_view attribute, size_t index) const;

  /// Whether the input is absent or depends on constants alone, and so is the same in every plan.
  bool is_weight(int index) const { return (weights_ >> index & 1) != 0; }
  /// Calls `make`, which may read only these inputs and their shapes. Where they are all weights, so is its result.
  template <class Make>
  Value derived_from(std::initializer_list<int> inputs, Make make) const {
    const bool weights = std::ranges::all_of(inputs, [&](int index) { return is_weight(index); });
    return weights ? builder_.folded(make) : make();
  }

  size_t output_count() const { return outputs_.size(); }
  /// Gives an output after the first. One that the node does not have is dropped.
  void give(size_t index, Value value) const {
    if (index < outputs_.size()) outputs_[index] = value;
  }

 private:
  HostTensor elements(size_t index) const;

  Builder& builder_;
  std::span<const Value> inputs_;
  uint32_t weights_;
  std::span<Value> outputs_;
};

/// A set of a node's inputs, by position.
class InputSet {
 public:
  constexpr InputSet(std::initializer_list<int> positions = {}) {
    for (const int position : positions) bits_ |= 1U << position;
  }
  constexpr bool contains(size_t position) const { return position < 32 && (bits_ >> position & 1) != 0; }

 private:
  uint32_t bits_ = 0;
};

inline constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();

/// One row of the operator table. It serves every opset.
struct Operator {
  struct Arity {
    size_t least = 1;
    size_t most = least;
  };

  std::string_view name;
  /// Gives the first output.
  Value (*lower)(Builder&, const Call&) = nullptr;
  Arity inputs = {1, 1};
  size_t most_outputs = 1;
  /// Inputs whose elements decide a shape or a branch, and which `lower` may therefore read.
  InputSet by_value = {};
  /// Inputs of which `lower` uses only the type and the shape.
  InputSet by_shape = {};
  /// Says at load what a node asks for that `lower` lacks, or gives an empty string.
  std::string (*lacking)(const NodeProto&) = nullptr;
  /// If set, `lower` gets one more input: the row-major positions of the elements of this input that are not zero.
  std::optional<size_t> locates = std::nullopt;
  /// It may draw random numbers, so its outputs are known only in a run, whatever its inputs.
  bool draws = false;
  /// If set, this row runs first, on the node's inputs, and all that it can give takes their place.
  const Operator* prelude = nullptr;
  /// Its outputs may be null, so they are never weights.
  bool gives_null = false;
  /// What the runtime does in place of `lower`, if there is none or if an input is a sequence.
  std::optional<Action::Kind> action = std::nullopt;
};

/// An operator, or null. The standard domain is empty. Those that are gone after loading have no row: Constant,
/// Identity, and those that hold graphs.
const Operator* find_operator(std::string_view domain, std::string_view name);

std::span<const Operator> elementwise_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> product_operators();
std::span<const Operator> window_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> pool_operators();
std::span<const Operator> image_operators();
std::span<const Operator> scan_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> matrix_operators();
std::span<const Operator> packing_operators();
std::span<const Operator> linear_attention_operators();
std::span<const Operator> feature_operators();
std::span<const Operator> tree_operators();
std::span<const Operator> ngram_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> random_operators();
std::span<const Operator> quantized_operators();
/// Those of the domain com.microsoft.
std::span<const Operator> microsoft_operators();

}  // namespace hotgraph::onnx
