// A new value that is mostly the old one is a Concat or a Scatter of it. Those move into the input's own memory, where
// the parts that stay are already in place, so a write costs only what it changes. The order of the graph is then
// played through, and if anything would be overwritten before it is read, the new value is made apart and copied last.

#include "plan/overwrites.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace hotgraph {
namespace {

/// In place of an input, for a node that the last copies read.
constexpr int kStaysApart = -1;

struct Region {
  Shape shape;
  Placement at;

  /// The first element and the last, leaving out the axes whose strides `period` divides.
  std::pair<int64_t, int64_t> span(int64_t period = 0) const {
    std::pair ends{at.offset, at.offset};
    for (int axis = 0; axis < shape.size(); ++axis) {
      const int64_t stride = at.strides[axis];
      if (period == 0 || stride % period != 0) (stride < 0 ? ends.first : ends.second) += stride * (shape[axis] - 1);
    }
    return ends;
  }
  bool is_at(const Placement& other) const {
    return at.offset == other.offset && same_strides(shape, at.strides, other.strides);
  }
};

/// Two regions are apart if their spans are, outright or modulo one of their strides.
bool may_overlap(const Region& a, const Region& b) {
  if (a.span().second < b.span().first || b.span().second < a.span().first) return false;
  const auto separates = [&](int64_t stride) {
    const int64_t period = std::abs(stride);
    if (period == 0) return false;
    const auto [a_first, a_last] = a.span(period);
    const auto [b_first, b_last] = b.span(period);
    const int64_t gap = ((b_first - a_first) % period + period) % period;
    return gap > a_last - a_first && gap + b_last - b_first < period;
  };
  return std::ranges::none_of(a.at.strides, separates) && std::ranges::none_of(b.at.strides, separates);
}

/// The nodes that move into one input.
class Tenancy {
 public:
  Tenancy(const Graph& graph, const Overwrite& target, Value value, const Tenants& others)
      : graph_(graph), others_(others), whole_{value->shape, target.placement}, dtype_(value->dtype) {
    for (Value node : graph.order()) {
      const auto* input = node->as<op::Input>();
      if (input != nullptr && input->index == target.input) places_[node] = target.placement;
    }
    const Strides packed = dense_strides(whole_.shape, memory_order(whole_.shape, whole_.at.strides));
    if (same_strides(whole_.shape, whole_.at.strides, packed)) pending_.emplace_back(value, whole_.at);
    while (!pending_.empty()) {
      const auto [next, at] = pending_.back();
      pending_.pop_back();
      move_in(next, at);
    }
  }

  /// Whether it leaves `value` in the input, and every read finds what it expects.
  bool works(Value value) {
    if (!lies_at(value, whole_.at)) return false;
    return std::ranges::all_of(graph_.order(), [&](Value node) { return is_view(node->op) || play(node); }) &&
           are_intact({value}) && are_intact(graph_.outputs);
  }

  void settle(int input, Tenants& tenants) const {
    for (Value node : graph_.order()) {
      const std::optional<Placement> at = place_of(node);
      if (!at || node->is<op::Input>()) continue;
      node->strides = at->strides;
      node->offset = at->offset;
      if (!is_view(node->op)) tenants[node] = input;
    }
  }

 private:
  /// Tries to have `value` made at `at`.
  void move_in(Value value, Placement at) {
    Value node = storage_of(value);
    if (!node->is<op::Concat, op::Scatter>() || node->dtype != dtype_ || places_.contains(node) ||
        others_.contains(node) || is_result(node)) {
      return;
    }
    if (same_strides(value->shape, value->strides, at.strides)) {
      at = {node->strides, at.offset - value->offset};
    } else if (!node->is<op::Concat>() || !restride(value, at)) {
      return;
    }
    const auto [first, last] = Region{node->shape, at}.span();
    if (first < whole_.span().first || last > whole_.span().second) return;
    places_[node] = at;
    for (const auto& [part, window] : windows(node)) pending_.emplace_back(part, window.at);
  }

  /// Turns the place of a view into that of its storage, if nothing else relies on that one's strides.
  static bool restride(Value value, Placement& at) {
    for (; value->uses == 1 && value->is<op::Reshape, op::Permute>(); value = value->inputs[0]) {
      const auto* permute = value->as<op::Permute>();
      const Op inverse = permute != nullptr ? Op(op::Permute{inverse_order(permute->order)})
                                            : Op(op::Reshape{value->inputs[0]->shape});
      const std::optional<Placement> before = place_view(inverse, value->shape, at);
      if (!before) return false;
      at = *before;
    }
    return value->uses == 1 && !is_view(value->op);
  }

  bool is_result(Value node) const {
    return std::ranges::any_of(graph_.outputs, [&](Value output) { return storage_of(output) == node; });
  }

  /// The inputs that a tenant copies, each with where it goes.
  std::vector<std::pair<Value, Region>> windows(Value node) const {
    Placement at = places_.at(node);
    const auto* concat = node->as<op::Concat>();
    if (concat == nullptr) return {{node->inputs[0], {node->shape, at}}};
    std::vector<std::pair<Value, Region>> list;
    for (Value part : node->inputs) {
      list.push_back({part, {part->shape, at}});
      at.offset += part->shape[concat->axis] * at.strides[concat->axis];
    }
    return list;
  }

  std::optional<Placement> place_of(Value value) const {
    if (is_view(value->op)) {
      const std::optional<Placement> inner = place_of(value->inputs[0]);
      return inner ? place_view(value->op, value->inputs[0]->shape, *inner) : std::nullopt;
    }
    const auto found = places_.find(value);
    return found != places_.end() ? std::optional(found->second) : std::nullopt;
  }

  bool lies_at(Value value, const Placement& at) const {
    const std::optional<Placement> place = place_of(value);
    return place && Region{value->shape, *place}.is_at(at);
  }

  /// Notes what the node writes, and gives whether it reads what it should.
  bool play(Value node) {
    if (node->is<op::Input>()) return true;
    if (!places_.contains(node)) return are_intact(node->inputs);

    History history;
    std::vector<Value> reads(node->inputs.begin() + (node->is<op::Scatter>() ? 1 : std::ssize(node->inputs)),
                             node->inputs.end());
    std::vector<Region> writes;
    for (const auto& [part, window] : windows(node)) {
      const bool stays = lies_at(part, window.at);
      if (!stays) reads.push_back(part);
      if (!stays || node->is<op::Scatter>()) writes.push_back(window);
      // A part that stays is not read here, so damage to it matters only if it is read later.
      if (stays) std::ranges::copy(damage_to(part), std::back_inserter(history.damage));
    }
    if (node->is<op::Scatter>() && !history.damage.empty()) return false;
    writes_.insert(writes_.end(), writes.begin(), writes.end());
    history.writes_before = writes_.size();
    histories_[node] = std::move(history);
    return are_intact(reads);
  }

  bool are_intact(const std::vector<Value>& values) {
    return std::ranges::all_of(values, [&](Value value) { return damage_to(value).empty(); });
  }

  /// The writes so far that may have changed a value's elements.
  std::vector<Region> damage_to(Value value) {
    std::vector<Region> damage;
    const std::optional<Placement> at = value != nullptr ? place_of(value) : std::nullopt;
    if (!at) return damage;
    const auto touches = [region = Region{value->shape, *at}](const Region& write) {
      return may_overlap(region, write);
    };
    const History& history = histories_[storage_of(value)];
    std::ranges::copy_if(history.damage, std::back_inserter(damage), touches);
    std::copy_if(writes_.begin() + history.writes_before, writes_.end(), std::back_inserter(damage), touches);
    return damage;
  }

  struct History {
    size_t writes_before = 0;    ///< How many of `writes_` had happened once the node was made.
    std::vector<Region> damage;  ///< Those among them that spoil it.
  };

  const Graph& graph_;
  const Tenants& others_;
  Region whole_;
  DType dtype_;
  std::unordered_map<Value, Placement> places_;
  std::vector<std::pair<Value, Placement>> pending_;
  std::vector<Region> writes_;
  std::unordered_map<Value, History> histories_;
};

}  // namespace

Tenants place_overwrites(Graph& graph, std::span<const Overwrite> overwrites) {
  Tenants tenants;
  std::vector<Value> order = graph.order();
  for (size_t i = overwrites.size(); i-- > 0;) {
    const Overwrite& target = overwrites[i];
    Value value = graph.outputs.back();
    graph.outputs.pop_back();
    if (Tenancy tenancy(graph, target, value, tenants); tenancy.works(value)) {
      tenancy.settle(target.input, tenants);
      continue;
    }
    Value copy = order.emplace_back(graph.add(copy_map(value->dtype), {value}, value->type()));
    copy->strides = target.placement.strides;
    copy->offset = target.placement.offset;
    copy->sources = storage_of(value)->sources;
    tenants[copy] = target.input;
    tenants.try_emplace(storage_of(value), kStaysApart);
  }
  std::erase_if(tenants, [](const auto& entry) { return entry.second == kStaysApart; });
  graph.reorder(std::move(order));
  return tenants;
}

}  // namespace hotgraph
