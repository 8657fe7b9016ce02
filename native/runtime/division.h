#pragma once

#include <unordered_map>

#include "plan/partition.h"
#include "runtime/compiler.h"

// Dividing a graph as it was traced between the device and the host.

namespace hotgraph::detail {

/// A segment's work as plans that take turns on the two sides. Tensors pass between them in numbered slots, each of
/// which lies on one side. The first slots hold the segment's operands.
struct Split {
  struct Transfer {
    int from = 0, to = 0;
    TensorType type;
    std::vector<SourceId> sources;
  };
  struct Part {
    Side side = Side::Device;
    std::vector<Transfer> transfers;  ///< To that side, before the plan runs.
    ExecutablePtr executable;         ///< Null if there are only transfers.
    std::vector<int> inputs, outputs;
  };

  std::vector<Part> parts;
  std::vector<int> outputs;
  int slot_count = 0;
};

/// Asks a device about single nodes, by planning each on its own.
class Prober {
 public:
  Prober(Backend& backend, Folder& folder, Precision precision)
      : backend_(backend), folder_(folder), precision_(precision) {}

  /// The host for what the device refuses, the device for heavy work that it accepts, and none for the rest.
  std::optional<Side> side_for(const Node& node);

 private:
  bool accepts(const Node& node);

  Backend& backend_;
  Folder& folder_;
  Precision precision_;
  std::unordered_map<std::string, bool> answers_;
};

/// Compiles a part for its side. Its segment's inputs and outputs are slots.
using PartCompiler = std::function<ExecutablePtr(Side, Segment, std::span<const Parameter>)>;

/// `sides` has an entry for each node, and `destinations` for each output, none of which may be a leaf.
Split divide(const Graph& graph, int input_count, std::span<const Side> sides,
             std::span<const std::optional<Side>> destinations, const PartCompiler& compile);

}  // namespace hotgraph::detail
