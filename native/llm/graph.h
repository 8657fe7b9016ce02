#pragma once

#include "ir/model.h"
#include "llm/checkpoint.h"

namespace hotgraph::llm {

/// A checkpoint's forward pass over the tokens at [position, position + count) of its state.
class DecoderGraph final : public Model {
 public:
  /// All are state with a fixed address, but for the count, which is traced as a constant. Each layer's cache follows.
  enum Input : uint8_t { kCount, kTokens, kPosition, kSettings, kFirstCache };
  enum Output : uint8_t {
    kNextToken,  ///< Samples it, appends it to the tokens, and moves the position on to it.
    kLogits,     ///< For every token. The position stays.
  };

  DecoderGraph(Checkpoint checkpoint, DType cache_type);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const std::vector<TensorType>& input_types() const { return input_types_; }

  const std::string& name() const override { return checkpoint_.name; }
  const std::vector<TensorInfo>& inputs() const override { return inputs_; }
  const std::vector<TensorInfo>& outputs() const override { return outputs_; }
  const std::map<std::string, int>& operators() const override { return operators_; }
  std::string source_name(SourceId source) const override;
  /// For one of the outputs.
  Program program(std::span<const int> results, const std::vector<bool>& fed) const override;

 private:
  Checkpoint checkpoint_;
  std::vector<TensorType> input_types_;
  std::vector<TensorInfo> inputs_, outputs_;
  std::map<std::string, int> operators_;
};

}  // namespace hotgraph::llm
