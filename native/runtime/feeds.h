#pragma once

#include <map>
#include <optional>
#include <span>

#include "runtime/lane.h"

namespace hotgraph::detail {

/// An entry for each of a model's inputs: its tensor, or none if it is left out or is a sequence.
struct Inputs : std::vector<std::optional<Data>> {
  using vector::vector;

  std::map<size_t, std::vector<Data>> sequences;

  bool has(size_t input) const { return (*this)[input] || sequences.contains(input); }
  bool are_on_host() const;
};

/// Holds the feeds against the model's declarations. Throws InputError.
Inputs match_feeds(const Model& model, const Runtime& runtime, std::span<const Feed> feeds);

/// The positions of these outputs, or of all of them if none is named. Throws InputError.
std::vector<int> match_outputs(const Model& model, std::span<const std::string> names);

/// Inputs that are all zeros and take no memory. Those not in `shapes` are sized as GraphSession::explain() says.
Inputs zero_inputs(const Model& model, const Shapes& shapes);

bool has_fixed_shapes(const Model& model);

/// What to tell the user when the model's nodes cannot take these inputs, for the reason in `cause`.
std::string explain_mismatch(const Model& model, const Inputs& inputs, std::string_view cause);

}  // namespace hotgraph::detail
