// Ensembles of decision trees. All samples walk down all trees together, one level in each step.

#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "formats/onnx/ops/features.h"

namespace hotgraph::onnx {
namespace {

constexpr int kDeepestTree = 2048;

// In the order of their numbers in TreeEnsemble.
constexpr std::array<std::string_view, 7> kModes{"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",   "BRANCH_GT",
                                                 "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER"};
constexpr int64_t kEqual = 4, kMember = 6;
constexpr std::array<std::string_view, 4> kAggregates{"AVERAGE", "SUM", "MIN", "MAX"};
constexpr std::array<std::string_view, 4> kTransforms{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"};

/// Entry `index` of a list from the file.
template <class List>
auto entry(const List& list, int64_t index) {
  if (index < 0 || index >= std::ssize(list)) fail<ModelError>("a list of ", list.size(), " has no entry ", index);
  return list[index];
}

class Forest {
 public:
  /// A feature is less than a node's threshold, equal to it, greater, or NaN.
  static constexpr int64_t kOutcomes = 4;

  Forest(int64_t targets, std::string_view aggregate) : targets_(targets), aggregate_(aggregate) {}

  /// A node is a leaf, which leads to itself, until it is split.
  int64_t add_node() {
    const int64_t node = std::ssize(features_);
    features_.push_back(0);
    thresholds_.push_back(0);
    next_.insert(next_.end(), kOutcomes, node);
    return node;
  }
  void add_root(int64_t node) { roots_.push_back(node); }

  struct Split {
    int64_t mode, feature;
    double threshold;
    int64_t if_true, if_false;
    bool missing_is_true;
  };

  void split(int64_t node, const Split& test) {
    // For each mode, bit i is set if outcome i passes.
    constexpr std::array<unsigned, 6> kPasses{0b0011, 0b0001, 0b0110, 0b0100, 0b0010, 0b1101};
    const unsigned passes = entry(kPasses, test.mode) | (test.missing_is_true ? 0b1000 : 0);
    features_[node] = test.feature;
    thresholds_[node] = test.threshold;
    for (int64_t i = 0; i < kOutcomes; ++i)
      next_[node * kOutcomes + i] = (passes >> i & 1) != 0 ? test.if_true : test.if_false;
  }

  void vote(int64_t node, int64_t target, double weight) {
    if (target < 0 || target >= targets_) fail<ModelError>("a leaf votes for target ", target, " of ", targets_);
    votes_.emplace_back(node * targets_ + target, weight);
  }

  /// float64 [N, targets]. A target with no vote gets 0.
  Value scores(Builder& b, Value samples) const {
    Value x = as_samples(b, samples, DType::F64), features = vector_of<int64_t>(b, features_);
    Value thresholds = vector_of<double>(b, thresholds_), next = vector_of<int64_t>(b, next_);
    Value node = b.broadcast(vector_of<int64_t>(b, roots_), {x->shape[0], std::ssize(roots_)});
    for (int level = depth(); level > 0; --level) {
      Value value = b.gather(x, b.gather(features, node, 0), 1, true), threshold = b.gather(thresholds, node, 0);
      Value outcome = b.add(b.cast(b.map(ScalarOp::LessEqual, {threshold, value}), DType::I64),
                            b.cast(less(b, threshold, value), DType::I64));
      outcome = b.where(b.map(ScalarOp::IsNaN, {value}), b.scalar(kOutcomes - 1, DType::I64), outcome);
      node = b.gather(next, b.add(b.mul(node, kOutcomes), outcome), 0);
    }
    Value votes = b.gather(b.literal(vote_table()), node, 0);
    const Reduction kind = entry(std::array{Reduction::Mean, Reduction::Sum, Reduction::Min, Reduction::Max},
                                 std::ranges::find(kAggregates, aggregate_) - kAggregates.begin());
    Value total = b.reshape(b.reduce(kind, votes, {1}), {x->shape[0], targets_});
    return b.where(b.map(ScalarOp::Equal, total, no_vote()), b.scalar(0, DType::F64), total);
  }

 private:
  double no_vote() const { return aggregate_ == "MIN" ? kInfinity : aggregate_ == "MAX" ? -kInfinity : 0; }

  /// float64 [nodes, targets].
  HostTensor vote_table() const {
    constexpr int64_t kMostEntries = int64_t{1} << 28;
    const TensorType type{DType::F64, {std::ssize(features_), targets_}};
    if (type.count() > kMostEntries) {
      fail<UnsupportedError>(features_.size(), " nodes with ", targets_, " targets make more than ", kMostEntries,
                             " votes");
    }
    HostTensor table = HostTensor::allocate(type);
    std::fill_n(table.as<double>(), type.count(), no_vote());
    for (const auto& [position, weight] : votes_) {
      double& held = table.as<double>()[position];
      held = aggregate_ == "MIN"   ? std::min(held, weight)
             : aggregate_ == "MAX" ? std::max(held, weight)
                                   : held + weight;
    }
    return table;
  }

  int depth() const {
    std::vector<int64_t> level = roots_;
    std::vector<int> seen_at(features_.size(), -1);
    for (int steps = 0; steps <= kDeepestTree; ++steps) {
      std::vector<int64_t> below;
      for (const int64_t node : level) {
        for (const int64_t child : std::span(next_).subspan(node * kOutcomes, kOutcomes)) {
          if (child != node && std::exchange(seen_at[child], steps) != steps) below.push_back(child);
        }
      }
      if (below.empty()) return steps;
      level = std::move(below);
    }
    fail<UnsupportedError>("a tree has a cycle, or is more than ", kDeepestTree, " deep");
  }

  int64_t targets_;
  std::string_view aggregate_;
  std::vector<int64_t> roots_, features_, next_;
  std::vector<double> thresholds_;
  std::vector<std::pair<int64_t, double>> votes_;  ///< Positions in vote_table(), and weights.
};

int64_t targets_of(const NodeProto& node) { return bounded(node.integer("n_targets", 1), 1, "n_targets"); }

bool missing_is_true(const NodeProto& node, int64_t index) {
  const std::span<const int64_t> flags = node.integers("nodes_missing_value_tracks_true");
  return !flags.empty() && entry(flags, index) != 0;
}

Value tree_ensemble(Builder& b, const Call& c) {
  const NodeProto& node = c.node;
  const auto reals = [&](std::string_view name) { return tensor_attribute(node, name)->host().reals(); };
  const std::vector<int64_t> modes = tensor_attribute(node, "nodes_modes")->host().integers();
  const std::vector<double> splits = reals("nodes_splits"), weights = reals("leaf_weights");
  const std::vector<double> members =
      node.has("membership_values") ? reals("membership_values") : std::vector<double>();

  Forest forest(targets_of(node), entry(kAggregates, node.integer("aggregate_function", 1)));
  std::vector<int64_t> inner(modes.size()), leaves(weights.size());
  for (int64_t& number : inner) number = forest.add_node();
  for (int64_t i = 0; i < std::ssize(leaves); ++i) {
    forest.vote(leaves[i] = forest.add_node(), entry(node.integers("leaf_targetids"), i), weights[i]);
  }
  for (const int64_t root : node.integers("tree_roots")) forest.add_root(entry(inner, root));

  auto member = members.begin();
  for (int64_t i = 0; i < std::ssize(modes); ++i) {
    const auto field = [&](std::string_view name) { return entry(node.integers(name), i); };
    Forest::Split test{modes[i],
                       field("nodes_featureids"),
                       entry(splits, i),
                       entry(field("nodes_trueleafs") != 0 ? leaves : inner, field("nodes_truenodeids")),
                       entry(field("nodes_falseleafs") != 0 ? leaves : inner, field("nodes_falsenodeids")),
                       missing_is_true(node, i)};
    if (test.mode == kMember) {
      // A set becomes a chain of tests for its members, headed by one that decides only about NaN.
      test.mode = kEqual;
      while (member != members.end()) {
        test.threshold = *member++;
        if (std::isnan(test.threshold)) break;
        const int64_t link = forest.add_node();
        forest.split(link, test);
        test.if_false = link;
      }
      test.threshold = std::numeric_limits<double>::quiet_NaN();
    }
    forest.split(inner[i], test);
  }
  return b.cast(post_transformed(b, forest.scores(b, c[0]), entry(kTransforms, node.integer("post_transform", 0))),
                c[0]->dtype);
}

Value tree_ensemble_regressor(Builder& b, const Call& c) {
  const NodeProto& node = c.node;
  const auto reals = [&](std::string_view name) {
    if (node.has(cat(name, "_as_tensor"))) return tensor_attribute(node, cat(name, "_as_tensor"))->host().reals();
    return std::vector<double>(node.reals(name).begin(), node.reals(name).end());
  };
  const std::span<const int64_t> trees = node.integers("nodes_treeids");
  Forest forest(targets_of(node), node.text("aggregate_function", "SUM"));
  std::map<std::pair<int64_t, int64_t>, int64_t> numbers;
  for (int64_t i = 0; i < std::ssize(trees); ++i) {
    numbers[{trees[i], entry(node.integers("nodes_nodeids"), i)}] = forest.add_node();
    if (i == 0 || trees[i] != trees[i - 1]) forest.add_root(i);
  }
  const auto find = [&](int64_t tree, std::string_view ids, int64_t index) {
    const auto found = numbers.find({tree, entry(node.integers(ids), index)});
    if (found == numbers.end()) fail<ModelError>("entry ", index, " of ", ids, " is no node of tree ", tree);
    return found->second;
  };

  const std::vector<double> thresholds = reals("nodes_values"), weights = reals("target_weights");
  for (int64_t i = 0; i < std::ssize(trees); ++i) {
    const std::string_view mode = entry(node.texts("nodes_modes"), i);
    if (mode == "LEAF") continue;
    forest.split(i, {std::ranges::find(kModes, mode) - kModes.begin(), entry(node.integers("nodes_featureids"), i),
                     entry(thresholds, i), find(trees[i], "nodes_truenodeids", i),
                     find(trees[i], "nodes_falsenodeids", i), missing_is_true(node, i)});
  }
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    forest.vote(find(entry(node.integers("target_treeids"), i), "target_nodeids", i),
                entry(node.integers("target_ids"), i), weights[i]);
  }
  Value scores = forest.scores(b, c[0]);
  if (const std::vector<double> base = reals("base_values"); !base.empty())
    scores = b.add(scores, vector_of<double>(b, base));
  return b.cast(post_transformed(b, scores, node.text("post_transform", "NONE")), DType::F32);
}

std::string lacking_in_ensemble(const NodeProto& node) {
  const int64_t transform = node.integer("post_transform", 0);
  return transform < std::ssize(kTransforms) ? "" : cat("post_transform=", transform);
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "TreeEnsemble", .lower = tree_ensemble, .lacking = lacking_in_ensemble},
    {.name = "TreeEnsembleRegressor", .lower = tree_ensemble_regressor, .lacking = lacking_in_scores},
});

}  // namespace

std::span<const Operator> tree_operators() { return kOperators; }

}  // namespace hotgraph::onnx
