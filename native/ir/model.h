#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/builder.h"

namespace hotgraph {

/// A part of a model in which every shape follows from the shapes of its inputs and the values of some of them.
/// Values pass between segments through numbered registers.
struct Segment {
  struct Input {
    int reg = 0;
    /// It decides a shape or a branch: the runtime reads it, keys the plan by it, and traces it as a constant.
    bool by_value = false;
  };
  std::vector<Input> inputs;
  std::vector<int> outputs;

  /// Builds the segment's graph for one set of input shapes, and gives a value for each of `outputs`. A value of a
  /// branch that is not taken is null, on the way in and on the way out. It is called for every new shape, from any
  /// thread, so it must be quick and change nothing.
  std::function<std::vector<Value>(Builder&, std::span<const Value>)> trace;

  /// For each of the last inputs, which are *state*, whether a run overwrites it. State is a tensor on the device that
  /// is used where it lies. `trace` gives the new values after those of `outputs`.
  std::vector<bool> state{};
};

/// Segments in the order in which they run. Registers 0 to inputs().size() - 1 hold the model's inputs, and each
/// other one is written by one segment.
struct Program {
  std::vector<Segment> segments;
  /// The register of each result that was asked for. Every one is written by a segment, even if it repeats an input.
  std::vector<int> results;
  int register_count = 0;
};

/// What a file format gives the runtime. It outlives its programs.
class Model {
 public:
  virtual ~Model() = default;

  /// How messages refer to it: the file's path, fit to print.
  virtual const std::string& name() const = 0;
  virtual const std::vector<TensorInfo>& inputs() const = 0;
  virtual const std::vector<TensorInfo>& outputs() const = 0;
  virtual const std::map<std::string, int>& operators() const = 0;
  /// Fit to print, and never empty.
  virtual std::string source_name(SourceId source) const = 0;

  /// Throws ModelError if a file that tracing or source_name() would read has been overwritten.
  virtual void require_unchanged() const {}

  /// The program that computes these entries of outputs() and no more. `fed` has an entry for each of inputs(), and is
  /// false only where the default is to be used.
  virtual Program program(std::span<const int> results, const std::vector<bool>& fed) const = 0;
};

}  // namespace hotgraph
