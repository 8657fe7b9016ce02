// Each region of elementwise work becomes one Map. A region grows back from its last node, and takes in a Map when it
// holds all of that Map's readers and would not compute any element twice.

#include <map>
#include <ranges>
#include <unordered_map>

#include "compose/quantized.h"
#include "passes/phases.h"

namespace hotgraph::passes {
namespace {

const ScalarProgram& program_of(Value node) { return std::get<op::Map>(node->op).program; }

std::optional<Scalar> as_literal(Value node) {
  const auto* leaf = storage_of(node)->as<op::Const>();
  return leaf != nullptr ? leaf->value->uniform() : std::nullopt;
}

/// Where regions end at 8-bit codes, for a device with quick kernels for quantizing. One goes on through a rounding
/// only if all of it is a function of one tensor of codes, and so can be a table.
class CodeBounds {
 public:
  CodeBounds(const Graph& graph, const Target& target) {
    if (!target.rounds_products || std::ranges::none_of(graph.order(), &Node::is<op::IntegerProduct>)) return;
    for (Value node : graph.order()) sources_.push_back(source_of(node));
  }

  bool separate(Value node, Value root) const {
    if (sources_.empty() || !compose::rounds_to_bytes(*node)) return false;
    Value source = sources_[root->index];
    return size_of(root->dtype) != 1 || source == root || source == node;
  }

 private:
  /// The codes from which Maps alone make the node, or else the node itself.
  Value source_of(Value node) const {
    if (!node->is<op::Map>()) return node;
    Value common = nullptr;
    for (Value input : node->inputs) {
      if (input->count() == 1) continue;
      Value source = sources_[input->index];
      if (size_of(source->dtype) != 1 || (common != nullptr && common != source)) return node;
      common = source;
    }
    return common != nullptr ? common : node;
  }

  std::vector<Value> sources_;
};

/// The members, each after those that it reads.
std::vector<Value> grow_region(Value root, const CodeBounds& bounds) {
  struct Edge {
    Value node;
    int reads;
  };
  std::map<int, Edge> frontier;  // By index, so that a node is judged after all of its readers.
  std::vector<Value> members;
  size_t instructions = 0;
  size_t inputs = 0;
  const auto admit = [&](Value node) {
    members.push_back(node);
    instructions += program_of(node).size();
    for (Value input : node->inputs) {
      if (as_literal(input)) continue;
      const auto [edge, is_new] = frontier.try_emplace(input->index, Edge{input, 0});
      inputs += is_new ? 1 : 0;
      ++edge->second.reads;
    }
  };

  admit(root);
  while (!frontier.empty()) {
    const auto [node, reads] = frontier.rbegin()->second;
    frontier.erase(node->index);
    if (node->is<op::Map>() && reads == node->uses && node->count() == root->count() && !bounds.separate(node, root) &&
        instructions + program_of(node).size() <= kMaxMapInstructions &&
        inputs + node->inputs.size() - 1 <= kMaxMapInputs) {
      --inputs;
      admit(node);
    }
  }
  std::ranges::reverse(members);
  return members;
}

class Splicer {
 public:
  void append(Value member) {
    const ScalarProgram& program = program_of(member);
    std::vector<uint16_t> moved(program.size());
    for (size_t i = 0; i < program.size(); ++i) {
      Instruction instruction = program[i];
      if (instruction.op == ScalarOp::Input) {
        moved[i] = read(member->inputs[instruction.operands[0]]);
        continue;
      }
      for (int j = 0; j < info_of(instruction.op).arity; ++j)
        instruction.operands.at(j) = moved[instruction.operands.at(j)];
      moved[i] = push(instruction);
    }
    position_[member] = moved.back();
  }

  op::Map map;
  std::vector<Value> inputs;

 private:
  uint16_t push(const Instruction& instruction) {
    map.program.push_back(instruction);
    return static_cast<uint16_t>(map.program.size() - 1);
  }

  uint16_t read(Value value) {
    // Each use of a number is its own literal, so that numbers that happen to be equal do not change the program.
    if (const auto literal = as_literal(value))
      return push({.op = ScalarOp::Literal, .type = value->dtype, .literal = *literal});
    const auto [entry, is_new] = position_.try_emplace(value, 0);
    if (is_new) {
      entry->second =
          push({.op = ScalarOp::Input, .type = value->dtype, .operands = {static_cast<uint16_t>(inputs.size())}});
      inputs.push_back(value);
    }
    return entry->second;
  }

  std::unordered_map<Value, uint16_t> position_;
};

}  // namespace

void fuse_maps(Graph& graph, const Target& target) {
  const CodeBounds bounds(graph, target);
  // Regions are found before any is replaced, since replacing changes the counts of readers.
  std::vector<std::vector<Value>> regions;
  std::vector<bool> taken(graph.order().size());
  for (Value node : graph.order() | std::views::reverse) {
    if (!node->is<op::Map>() || taken[node->index]) continue;
    for (Value member : regions.emplace_back(grow_region(node, bounds))) taken[member->index] = true;
  }
  for (const auto& members : regions) {
    Splicer splicer;
    for (Value member : members) splicer.append(member);
    if (splicer.inputs.empty()) continue;
    graph.replace(members.back(), graph.add(std::move(splicer.map), std::move(splicer.inputs), members.back()->type()));
  }
  graph.sort();
}

}  // namespace hotgraph::passes
