// Offers a device the combined ops of ir/ops.h. Types and strides are chosen by now, so it is asked about exactly what
// it would be given, and a refusal leaves the two steps as they are.

#include <array>
#include <unordered_set>

#include "ir/prefetch.h"
#include "ir/views.h"
#include "passes/phases.h"

namespace hotgraph::passes {
namespace {

using Factors = std::vector<Value>;

/// False unless the instruction only multiplies inputs, and casts them between floats of up to 32 bits.
bool collect_factors(const Node& map, const Instruction& step, Factors& factors) {
  constexpr size_t kMostFactors = 3;
  const ScalarProgram& program = map.as<op::Map>()->program;
  const auto collect = [&](size_t i) { return collect_factors(map, program[step.operands.at(i)], factors); };
  if (!is_float(step.type) || step.type == DType::F64) return false;
  if (step.op == ScalarOp::Cast) return collect(0);
  if (step.op == ScalarOp::Mul) return collect(0) && collect(1);
  if (step.op != ScalarOp::Input) return false;
  factors.push_back(map.inputs[step.operands[0]]);
  return factors.size() <= kMostFactors;
}

/// The terms of a Map that adds two products, the shorter first. Both are empty for any other node.
std::array<Factors, 2> terms_of(const Node& node) {
  const auto* map = node.as<op::Map>();
  if (map == nullptr || !is_float(node.dtype) || node.dtype == DType::F64) return {};
  const Instruction* sum = &map->program.back();
  if (sum->op == ScalarOp::Cast) sum = &map->program[sum->operands[0]];
  std::array<Factors, 2> terms;
  if (sum->op != ScalarOp::Add || !collect_factors(node, map->program[sum->operands[0]], terms[0]) ||
      !collect_factors(node, map->program[sum->operands[1]], terms[1])) {
    return {};
  }
  if (terms[0].size() > terms[1].size()) std::swap(terms[0], terms[1]);
  return terms;
}

/// Takes out the first factor that fits, if there is one.
template <class Fits>
Value take(Factors& factors, Fits fits) {
  const auto found = std::ranges::find_if(factors, fits);
  if (found == factors.end()) return nullptr;
  Value factor = *found;
  factors.erase(found);
  return factor;
}

/// A node outside the graph, to take the place of `like`.
Node draft(Op op, std::vector<Value> inputs, const Node& like) {
  Node node;
  static_cast<TensorType&>(node) = like.type();
  node.op = std::move(op);
  node.inputs = std::move(inputs);
  node.strides = like.strides;
  return node;
}

bool is_vector(Value x) { return x == nullptr || x->rank() == 1; }

/// Whether nothing but one Map reads the storage of its two inputs, or any view on the way there.
bool are_only_readers(Value first, Value second) {
  std::unordered_set<Value> nodes;
  size_t uses = 0;
  for (Value node : {first, second}) {
    for (; nodes.insert(node).second; node = node->inputs[0]) {
      uses += static_cast<size_t>(node->uses);
      if (!is_view(node->op)) break;
    }
  }
  return uses == nodes.size() + 1;
}

/// The tensors that plan/overwrites may yet move into the memory of a state, where they would have other addresses.
std::unordered_set<Value> movable_nodes(const Graph& graph) {
  std::unordered_set<Value> movable;
  for (std::vector<Value> pending = graph.outputs; !pending.empty();) {
    Value node = storage_of(pending.back());
    pending.pop_back();
    if (node->is<op::Concat, op::Scatter>() && movable.insert(node).second)
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  return movable;
}

class Combiner {
 public:
  Combiner(Builder& b, const Target& target) : b_(b), target_(target), movable_(movable_nodes(b.graph())) {}

  Value combined(Value node) {
    if (is_row_norm(*node)) return normed_convolution(node);
    auto [few, many] = terms_of(*node);
    if (few.size() == 1 && many.size() == 2) return gated_product(node, few[0], std::move(many));
    return few.size() == 2 && many.size() == 3 ? rotated_norm(node, std::move(few), std::move(many)) : nullptr;
  }

 private:
  bool is_kept(Value node) const { return target_.keeps_f32 && target_.keeps_f32(*node); }

  bool is_taken(const Node& both) const {
    const auto may_move = [&](Value x) { return x != nullptr && movable_.contains(storage_of(x)); };
    return std::ranges::none_of(both.inputs, may_move) && target_.combines(both);
  }

  Value add(const Node& node) {
    Value added = b_.graph().add(node.op, node.inputs, node.type());
    added->strides = node.strides;
    added->offset = node.offset;
    return added;
  }

  Value gated_product(Value map, Value residual, Factors factors) {
    Value product = take(factors, [&](Value x) { return x->is<op::MatMul>() && x->shape == map->shape; });
    const auto is_plain = [&](Value x) { return x->shape == map->shape && is_row_major(x->shape, x->strides); };
    if (product == nullptr || product->uses != 1 || product == residual || product == factors[0] || !is_plain(map) ||
        !is_plain(residual) || is_kept(product) || is_kept(map)) {
      return nullptr;
    }
    const op::MatMul& attributes = *product->as<op::MatMul>();
    if (attributes.epilogue.activation != op::Activation::None || product->inputs[op::kResidual] != nullptr)
      return nullptr;
    Node both = draft(op::GatedProduct{attributes}, product->inputs, *map);
    both.inputs[op::kResidual] = residual;
    both.inputs.push_back(factors[0]);
    return is_taken(both) ? add(both) : nullptr;
  }

  Value normed_convolution(Value norm) {
    Value pixels = norm->inputs[0];
    const auto* permute = pixels->as<op::Permute>();
    if (permute == nullptr || !pixels->inputs[0]->is<op::Conv>()) return nullptr;
    Value conv = pixels->inputs[0];
    const op::NormedConv attributes{*conv->as<op::Conv>(), *norm->as<op::Norm>()};
    if (permute->order != channels_last(conv->rank()) || !same_strides(norm->shape, norm->strides, pixels->strides) ||
        pixels->uses != 1 || conv->uses != 1 || !is_vector(norm->inputs[1]) || norm->inputs[2] != nullptr ||
        attributes.norm.centre || attributes.conv.shuffle > 1 ||
        attributes.conv.epilogue.activation != op::Activation::None || is_kept(conv) || is_kept(norm)) {
      return nullptr;
    }
    Node both = draft(attributes, conv->inputs, *conv);
    both.dtype = norm->dtype;
    both.inputs.push_back(norm->inputs[1]);
    return is_taken(both) ? add(draft(*permute, {add(both)}, *norm)) : nullptr;
  }

  Value rotated_norm(Value map, Factors straight, Factors crossed) {
    Value own = take(straight, [&](Value x) { return x->shape == map->shape && is_row_norm(*storage_of(x)); });
    if (own == nullptr || map->rank() < 2) return nullptr;
    Value norm = storage_of(own);
    Value partner = take(crossed, [&](Value x) { return x->shape == map->shape && storage_of(x) == norm; });
    if (partner == nullptr || element_count(map->shape.sub(map->rank() - 2, map->rank())) != norm->shape[-1] ||
        own->strides[-1] != 1 || own->strides[-2] != map->shape[-1]) {
      return nullptr;
    }

    const bool interleaved = partner->strides[-1] < 0;
    const int members = map->rank() - (interleaved ? 1 : 2);
    Strides flipped = own->strides;
    flipped[members] *= -1;
    if (map->shape[members] != 2 || !same_strides(map->shape, partner->strides, flipped) ||
        partner->offset != own->strides[members] || !are_only_readers(own, partner) || !is_vector(norm->inputs[1]) ||
        !is_vector(norm->inputs[2]) || is_kept(norm) || is_kept(map) ||
        take(crossed, [&](Value x) { return negates_first(x, map->shape, members); }) == nullptr) {
      return nullptr;
    }
    std::optional<Node> x = viewed_alike(own, norm->inputs[0]);
    if (!x) return nullptr;
    Node both = draft(op::RotatedNorm{*norm->as<op::Norm>(), interleaved},
                      {&*x, norm->inputs[1], norm->inputs[2], straight[0], crossed[0]}, *map);
    if (!is_taken(both)) return nullptr;
    both.inputs[0] = add_views(own, norm->inputs[0]);
    return add(both);
  }

  /// Whether x is the constant -1, 1 along that axis of `shape`.
  bool negates_first(Value x, const Shape& shape, int axis) {
    Value signs = storage_of(x);
    Strides along = Strides::filled(shape.size(), 0);
    along[axis] = 1;
    if (!signs->is<op::Const>() || signs->count() != 2 || x->offset != 0 ||
        !same_strides(shape, broadcast_strides(x->shape, x->strides, shape), along)) {
      return false;
    }
    const HostTensor values = b_.evaluate(signs).converted(DType::F32);
    return values.as<float>()[0] == -1 && values.as<float>()[1] == 1;
  }

  /// What the reshapes and permutations that lead to `view` would make of x in place of their storage.
  static std::optional<Node> viewed_alike(Value view, Value x) {
    if (!view->is<op::Reshape, op::Permute>()) return is_view(view->op) ? std::nullopt : std::optional(*x);
    const std::optional<Node> inner = viewed_alike(view->inputs[0], x);
    const auto placement = inner ? place_view(view->op, inner->shape, {inner->strides, inner->offset}) : std::nullopt;
    if (!placement) return std::nullopt;
    Node node = draft(view->op, {x}, *view);
    node.dtype = x->dtype;
    node.strides = placement->strides;
    node.offset = placement->offset;
    return node;
  }

  Value add_views(Value view, Value x) {
    std::optional<Node> node = is_view(view->op) ? viewed_alike(view, x) : std::nullopt;
    if (!node) return x;
    node->inputs = {add_views(view->inputs[0], x)};
    return add(*node);
  }

  Builder& b_;
  const Target& target_;
  std::unordered_set<Value> movable_;
};

}  // namespace

void combine_steps(Builder& b, const Target& target) {
  if (!target.combines) return;
  Graph& graph = b.graph();
  Combiner combiner(b, target);
  bool changed = false;
  for (Value node : walk(graph)) {
    if (changed) Graph::follow_replacements(node);
    if (Value both = combiner.combined(node)) {
      graph.replace(node, both);
      changed = true;
    }
  }
  if (!changed) return;
  graph.sort();
  order_for_memory(graph);
}

}  // namespace hotgraph::passes
