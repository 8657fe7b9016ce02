// Suppress: a list belongs to one worker, which takes its candidates off a heap and holds each against the boxes that
// it has kept. Reading the scores bounds it where few pass the threshold, and otherwise the pairs of boxes do.

#include <bit>
#include "cpu/kernels.h"
#include "device/suppression.h"

namespace hotgraph::cpu {
namespace {

void suppress_list(const Suppression& task, const Arguments& arguments, int64_t list, uint64_t* candidates, Box* kept) {
  const auto load = [&](size_t operand, int64_t index) {
    if (task.types[operand] == DType::F32) return arguments.inputs[operand].as<const float>()[index];
    const uint16_t bits = arguments.inputs[operand].as<const uint16_t>()[index];
    return task.types[operand] == DType::F16 ? f16_to_float(bits) : bf16_to_float(bits);
  };
  const float most_overlap = load(2, 0);
  const bool filters = input<void>(arguments, 3) != nullptr;
  const float least_score = filters ? load(3, 0) : 0;

  uint64_t* end = candidates;
  for (int64_t box = 0; box < task.boxes; ++box) {
    const float score = load(1, list * task.boxes + box);
    if (!filters || score > least_score) *end++ = task.candidate(std::bit_cast<uint32_t>(score), box);
  }
  std::make_heap(candidates, end);

  int64_t* result = arguments.result.as<int64_t>() + list * task.count;
  int64_t count = 0;
  for (; end != candidates && count < task.count; std::pop_heap(candidates, end--)) {
    const int64_t best = Suppression::box_of(*candidates);
    const int64_t first = (list / task.classes * task.boxes + best) * 4;
    const Box box{load(0, first), load(0, first + 1), load(0, first + 2), load(0, first + 3)};
    if (std::any_of(kept, kept + count, [&](const Box& better) { return box.overlaps(better, most_overlap); }))
      continue;
    kept[count] = box;
    result[count++] = best;
  }
  std::fill(result + count, result + task.count, -1);
}

}  // namespace

Selection select(Context context, const Problem& problem, const op::Suppress&) {
  const Suppression task(problem);
  if (!task.is_supported()) return {nullptr, Suppression::kRefusal};
  const auto workers =
      static_cast<int>(std::min<int64_t>(context.pool.workers_for(4 * task.lists * task.boxes), task.lists));
  const auto body = [=](Stream&, const Arguments& arguments) {
    auto* candidates = arguments.scratch.as<uint64_t>();
    auto* kept = reinterpret_cast<Box*>(candidates + workers * task.boxes);
    context.pool.run(task.lists, workers, [&](int64_t list, int worker) {
      suppress_list(task, arguments, list, candidates + worker * task.boxes, kept + worker * task.count);
    });
  };
  return kernel_of("suppress", body, workers * (task.boxes * sizeof(uint64_t) + task.count * sizeof(Box)));
}

}  // namespace hotgraph::cpu
