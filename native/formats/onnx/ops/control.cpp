#include "formats/onnx/ops/common.h"
#include "formats/onnx/steps.h"

namespace hotgraph::onnx {
namespace {

Value branch(Builder& b, const Call& c) {
  const bool taken = c.scalar(0).integer != 0;
  Value token = b.scalar(1, DType::Bool);
  c.give(1, taken ? nullptr : token);
  return taken ? token : nullptr;
}

Value first_present(Builder&, const Call& c) { return c.optional(0) ? c[0] : c.optional(1); }

/// A running count gives each hit its slot. The misses fill the slots after those, so no slot is written twice.
Value locate(Builder& b, const Call& c) {
  const int64_t total = c[0]->count();
  Value is_hit = b.cast(b.reshape(c[0], {total}), DType::Bool);
  Value positions = b.iota(total);
  if (total == 0) {
    c.give(1, b.scalar(0, DType::I64));
    return positions;
  }
  Value hits_so_far = b.running_sum(b.cast(is_hit, DType::I64), 0);
  Value count = b.slice(hits_so_far, 0, total - 1, 1);
  Value slots = b.where(is_hit, b.sub(hits_so_far, 1), b.add(count, b.sub(positions, hits_so_far)));
  c.give(1, count);
  return b.scatter(positions, slots, positions, 0);
}

Value trim(Builder& b, const Call& c) { return b.slice(c[0], 0, 0, c.scalar(1).integer); }

constexpr Operator kLocate{.name = "locate", .lower = locate, .most_outputs = 2};

constexpr Operator chooser(std::string_view name) {
  return {.name = name, .lower = first_present, .gives_null = true, .action = Action::Kind::Choose};
}

}  // namespace

constexpr Operator kForward = chooser("forward");
constexpr Operator kBranch{.name = "branch", .lower = branch, .most_outputs = 2, .by_value = {0}, .gives_null = true};
constexpr Operator kLeave = chooser("leave");
constexpr Operator kMerge = chooser("merge");
constexpr Operator kLoopStart{.name = "loop start", .action = Action::Kind::Loop};
constexpr Operator kLoopEnd{.name = "loop end", .action = Action::Kind::Loop};
constexpr Operator kPositions{.name = "positions", .lower = trim, .by_value = {1}, .prelude = &kLocate};

}  // namespace hotgraph::onnx
