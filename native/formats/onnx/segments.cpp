#include "formats/onnx/segments.h"

#include <ranges>
#include <unordered_map>

#include "formats/onnx/tracer.h"

namespace hotgraph::onnx {
namespace {

class Cutter {
 public:
  Cutter(const FlatGraph& flat, const std::vector<bool>& fed)
      : flat_(flat),
        input_count_(static_cast<int>(fed.size())),
        known_(flat.values.size(), Known::AtLoad),
        segment_of_(flat.values.size(), 0),
        read_in_(flat.values.size(), kNone),
        registers_(flat.values.size(), kNone) {
    for (int input = 0; input < input_count_; ++input) {
      if (fed[input]) known_[input] = Known::AtRun;
    }
    program_.register_count = input_count_;
    add_segment();
  }

  Program cut(std::span<const int> results) && {
    for (const int step : steps_needed_for(results)) place(step);
    for (int segment = 0; segment < std::ssize(schedules_); ++segment) connect(segment);
    for (const int result : results) program_.results.push_back(written_register(flat_.outputs[result]));

    const auto tracer = std::make_shared<const Tracer>(flat_, std::move(known_));
    for (size_t i = 0; i < schedules_.size(); ++i) {
      program_.segments[i].trace = [tracer, schedule = std::move(schedules_[i])](Builder& builder,
                                                                                 std::span<const Value> inputs) {
        return tracer->trace(builder, schedule, inputs);
      };
    }
    return std::move(program_);
  }

 private:
  bool is_input(int value) const { return value < input_count_; }

  void add_segment() {
    schedules_.emplace_back();
    program_.segments.emplace_back();
  }

  std::vector<int> steps_needed_for(std::span<const int> results) const {
    std::vector<bool> needed(flat_.steps.size());
    const auto need = [&](int value) {
      if (value != kNone && flat_.values[value].producer != kNone) needed[flat_.values[value].producer] = true;
    };
    for (const int result : results) need(flat_.outputs[result]);
    std::vector<int> steps;
    for (int index = static_cast<int>(needed.size()) - 1; index >= 0; --index) {
      if (!needed[index]) continue;
      steps.push_back(index);
      std::ranges::for_each(flat_.steps[index].inputs, need);
      need(flat_.steps[index].guard);
    }
    std::ranges::reverse(steps);
    return steps;
  }

  /// Finds when the step's outputs are known, and in which segment it runs.
  void place(int index) {
    const Step& step = flat_.steps[index];
    // These may give null, which a weight never is.
    Known known = step.row == &kBranch || step.row == &kLeave ? Known::AtTrace : Known::AtLoad;
    if (step.row->draws) known = Known::AtRun;
    int segment = step.guard == kNone ? 0 : segment_of_[step.guard];
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const int input = step.inputs[i];
      if (input == kNone) continue;
      const bool by_value = step.row->by_value.contains(i);
      const bool waits = by_value && known_[input] == Known::AtRun && !is_input(input);
      segment = std::max(segment, segment_of_[input] + (waits ? 1 : 0));
      const bool while_tracing = by_value || step.row->by_shape.contains(i);
      known = std::max(known, while_tracing ? std::min(known_[input], Known::AtTrace) : known_[input]);
    }
    if (known == Known::AtLoad) return;

    for (const int output : step.outputs) {
      if (output == kNone) continue;
      known_[output] = known;
      segment_of_[output] = segment;
    }
    if (segment == std::ssize(schedules_)) add_segment();
    schedules_[segment].steps.push_back(index);
  }

  /// Gives a segment its inputs. It goes backwards, because to read a value is to read all that it is computed from.
  void connect(int segment) {
    std::unordered_map<int, size_t> positions;
    const auto use = [&](int value, bool by_value) {
      if (value == kNone || known_[value] == Known::AtLoad) return;
      if (by_value) read_in_[value] = segment;
      if (!is_input(value) && segment_of_[value] == segment) return;
      const auto [position, is_new] = positions.emplace(value, schedules_[segment].inputs.size());
      if (is_new) add_input(segment, value);
      program_.segments[segment].inputs[position->second].by_value |= by_value;
    };

    for (const int index : std::views::reverse(schedules_[segment].steps)) {
      const Step& step = flat_.steps[index];
      const bool is_read =
          std::ranges::any_of(step.outputs, [&](int output) { return output != kNone && read_in_[output] == segment; });
      for (size_t i = 0; i < step.inputs.size(); ++i) {
        use(step.inputs[i], step.row->by_value.contains(i) || (is_read && !step.row->by_shape.contains(i)));
      }
      use(step.guard, false);
    }
  }

  void add_input(int segment, int value) {
    const int reg = is_input(value) ? value : written_register(value);
    schedules_[segment].inputs.push_back(value);
    program_.segments[segment].inputs.push_back({reg, false});
  }

  /// Makes a value an output of its segment. Weights and the model's inputs count as the first segment's.
  int written_register(int value) {
    if (registers_[value] != kNone) return registers_[value];
    Schedule& schedule = schedules_[segment_of_[value]];
    const bool passes_through = is_input(value) && known_[value] == Known::AtRun;
    if (passes_through && std::ranges::find(schedule.inputs, value) == schedule.inputs.end()) add_input(0, value);
    registers_[value] = program_.register_count++;
    schedule.outputs.push_back(value);
    program_.segments[segment_of_[value]].outputs.push_back(registers_[value]);
    return registers_[value];
  }

  const FlatGraph& flat_;
  int input_count_;
  // One entry for each value.
  std::vector<Known> known_;
  std::vector<int> segment_of_;
  std::vector<int> read_in_;  ///< The latest segment so far that needs its elements while tracing.
  std::vector<int> registers_;

  std::vector<Schedule> schedules_;
  Program program_;
};

}  // namespace

Program cut_into_segments(const FlatGraph& flat, std::span<const int> results, const std::vector<bool>& fed) {
  return Cutter(flat, fed).cut(results);
}

}  // namespace hotgraph::onnx
