// The operators that hold graphs. An If becomes guarded steps, and the others become one kind of loop, in which all
// that a turn leaves behind is state: rows come from a sequence, and scan outputs go to one.

#include "formats/onnx/flattener.h"

namespace hotgraph::onnx {
namespace {

Values joined(Values first, std::span<const int> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

const GraphProto& graph_with(const NodeProto& node, std::string_view name, size_t inputs, Operator::Arity outputs) {
  const GraphProto& graph = node.graph(name);
  if (graph.inputs.size() != inputs) {
    if (inputs == 0) fail<ModelError>(name, " must have no inputs");
    fail<ModelError>(name, " has ", graph.inputs.size(), " inputs, but the node gives it ", inputs);
  }
  if (graph.outputs.size() < outputs.least || graph.outputs.size() > outputs.most) {
    fail<ModelError>(name, " has ", graph.outputs.size(), " outputs, but the node needs ", outputs.least);
  }
  return graph;
}

void require_inputs(const NodeProto& node, size_t first) {
  for (size_t i = first; i < node.inputs.size(); ++i) {
    if (!node.has_input(i)) fail<ModelError>("input ", i, " is missing");
  }
}

/// A list with an entry for each scan input or output, which is all zeros if it is left out.
std::vector<int64_t> list_of(const NodeProto& node, std::string_view attribute, size_t count) {
  const std::span<const int64_t> list = node.integers(attribute);
  if (list.empty()) return std::vector<int64_t>(count);
  if (list.size() != count) fail<ModelError>(attribute, " has ", list.size(), " entries, but needs ", count);
  return {list.begin(), list.end()};
}

/// With no turn, there is nothing but the body's declaration to tell the type of what it would have given.
ConstantPtr empty_stack(const ValueInfoProto& item, int64_t axis) {
  Shape shape;
  for (const Dimension& dimension : item.shape.value_or(std::vector<Dimension>())) {
    const auto* size = std::get_if<int64_t>(&dimension);
    if (shape.size() + 1 < kMaxRank) shape.push_back(size ? *size : 0);
  }
  const int rank = shape.size() + 1;
  shape.insert(axis >= -rank && axis < rank ? normalize_axis(axis, rank) : 0, 0);
  return resident_weight(HostTensor::allocate({item.dtype.value_or(DType::F32), shape}));
}

}  // namespace

void Flattener::add_if(const NodeProto& node, const Scope& scope, const Step& step) {
  check_arity(node, {1, 1}, kAnyNumber);
  const Values tokens = emit(step, kBranch, step.inputs);
  const auto add_branch = [&](std::string_view name, int token) {
    const Site inside{step.source, token, step.loop};
    Values results = add_graph(graph_with(node, name, 0, {step.outputs.size()}), &scope, inside, {});
    for (int& result : results) result = emit(inside, kLeave, {result})[0];
    return results;
  };
  const Values then_values = add_branch("then_branch", tokens[0]);
  const Values else_values = add_branch("else_branch", tokens[1]);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    add_step({step, &kMerge, {then_values[i], else_values[i]}, {step.outputs[i]}});
  }
}

void Flattener::add_loop(const NodeProto& node, const Scope& scope, const Step& step) {
  check_arity(node, {0, kAnyNumber}, kAnyNumber);
  require_inputs(node, 2);
  Values inputs = step.inputs;
  inputs.resize(std::max<size_t>(inputs.size(), 2), kNone);
  const size_t state_count = inputs.size() - 2;
  const GraphProto& body = graph_with(node, "body", inputs.size(), {state_count + 1, kAnyNumber});
  const auto items = std::span(body.outputs).subspan(state_count + 1);
  const bool only_counts = node.has_input(0) && !node.has_input(1);

  Values results = repeat(step, inputs, items.size(), [&](const Site& inside, const Values& parameters) {
    Values next = add_graph(body, &scope, inside, parameters);
    if (only_counts) next[0] = parameters[1];
    return next;
  });
  for (size_t i = 0; i < items.size(); ++i)
    results[state_count + i] = stack(step, results[state_count + i], {}, items[i]);
  give(step, results);
}

void Flattener::add_scan(const NodeProto& node, const Scope& scope, const Step& step) {
  // Opset 8 has the sequences' lengths first, and a batch axis on all the rest.
  const bool batched = node.opset < 9;
  if (batched && node.has_input(0)) return refuse(node, scope, "sequence_lens");
  check_arity(node, {0, kAnyNumber}, kAnyNumber);
  require_inputs(node, batched ? 1 : 0);
  const Values inputs(step.inputs.begin() + (batched && !step.inputs.empty() ? 1 : 0), step.inputs.end());
  const auto source_count = static_cast<size_t>(node.integer("num_scan_inputs"));
  if (source_count == 0 || source_count > inputs.size()) {
    fail<ModelError>("num_scan_inputs must be from 1 to ", inputs.size(), ", but is ", node.integer("num_scan_inputs"));
  }
  const size_t state_count = inputs.size() - source_count;
  const GraphProto& body = graph_with(node, "body", inputs.size(), {state_count, kAnyNumber});
  const auto items = std::span(body.outputs).subspan(state_count);

  std::vector<Course> courses;
  const auto add_courses = [&](std::string_view axes_name, std::string_view directions_name, size_t count) {
    const std::vector<int64_t> axes = list_of(node, axes_name, count),
                               directions = list_of(node, directions_name, count);
    for (size_t i = 0; i < count; ++i) courses.push_back({axes[i], directions[i] != 0});
  };
  add_courses("scan_input_axes", batched ? "directions" : "scan_input_directions", source_count);
  add_courses("scan_output_axes", "scan_output_directions", items.size());

  const Turn one_sequence = [&](const Site& site, const Values& operands) {
    return scan(site, operands, state_count, courses, items, [&](const Site& inside, const Values& parameters) {
      return add_graph(body, &scope, inside, parameters);
    });
  };
  const std::vector<Course> along_batch(inputs.size() + body.outputs.size());
  give(step, batched ? scan(step, inputs, 0, along_batch, body.outputs, one_sequence) : one_sequence(step, inputs));
}

void Flattener::add_sequence_map(const NodeProto& node, const Scope& scope, const Step& step) {
  check_arity(node, {1, kAnyNumber}, kAnyNumber);
  require_inputs(node, 1);
  const GraphProto& body = graph_with(node, "body", step.inputs.size(), {step.outputs.size()});
  give(step, traverse(step, {}, step.inputs, body.outputs.size(), [&](const Site& inside, const Values& elements) {
         return add_graph(body, &scope, inside, elements);
       }));
}

void Flattener::add_flex_attention(const NodeProto& node, const Scope& scope, const Step& step) {
  check_arity(node, {3}, 1);
  const auto modified = [&](std::string_view name, const Values& x) {
    return node.has(name) ? add_graph(graph_with(node, name, 1, {1}), &scope, step, x) : x;
  };
  const Values scores = modified("score_mod", emit(step, kFlexScores, {step.inputs[0], step.inputs[1]}));
  const Values weights = modified("prob_mod", emit(step, kFlexWeights, scores));
  give(step, emit(step, kFlexResult, {weights[0], step.inputs[2], step.inputs[0]}));
}

Values Flattener::repeat(const Site& site, Values inputs, size_t items, const Turn& turn) {
  constexpr bool kTrue = true;
  if (inputs[1] == kNone) inputs[1] = new_value(resident_weight(HostTensor::copy_of({DType::Bool, {}}, &kTrue, {})));
  const auto own_count = std::ssize(inputs);
  for (size_t i = 0; i < items; ++i) inputs.push_back(emit(site, kNewSequence, {})[0]);
  const Values parameters = new_values(inputs.size());
  add_step({site, &kLoopStart, inputs, parameters});

  const Site inside{site.source, kNone, parameters[0]};
  Values next = joined({parameters[0]}, turn(inside, {parameters.begin(), parameters.begin() + own_count}));
  for (size_t i = own_count; i < next.size(); ++i) next[i] = emit(inside, kInsert, {parameters[i], next[i]})[0];
  const Values results = new_values(next.size());
  add_step({site, &kLoopEnd, next, results});
  return {results.begin() + 2, results.end()};
}

Values Flattener::traverse(const Site& site, const Values& state, const Values& sources, size_t items,
                           const Turn& turn) {
  const int length = emit(site, kLength, sources)[0];
  return repeat(site, joined({length, kNone}, state), items, [&](const Site& inside, const Values& parameters) {
    Values operands(parameters.begin() + 2, parameters.end());
    for (const int source : sources) operands.push_back(emit(inside, kEach, {source, parameters[0]})[0]);
    return joined({parameters[1]}, turn(inside, operands));
  });
}

Values Flattener::scan(const Site& site, const Values& inputs, size_t state_count, std::span<const Course> courses,
                       std::span<const ValueInfoProto> items, const Turn& turn) {
  Values state, sources;
  for (const int input : inputs) {
    if (state.size() < state_count) {
      state.push_back(input);
    } else {
      sources.push_back(emit(site, kRows, {input, course_value(courses[sources.size()])})[0]);
    }
  }
  Values results = traverse(site, state, sources, items.size(), turn);
  for (size_t i = 0; i < items.size(); ++i) {
    results[state_count + i] = stack(site, results[state_count + i], courses[sources.size() + i], items[i]);
  }
  return results;
}

int Flattener::stack(const Site& site, int sequence, Course course, const ValueInfoProto& declared) {
  const Values rest{course_value(course), new_value(empty_stack(declared, course.axis))};
  return emit(site, kStack, joined(emit(site, kPack, {sequence}), rest))[0];
}

int Flattener::course_value(Course course) {
  const std::array<int64_t, 2> fields{course.axis, course.backwards ? 1 : 0};
  return new_value(resident_weight(HostTensor::copy_of({DType::I64, {2}}, fields.data(), {1})));
}

}  // namespace hotgraph::onnx
