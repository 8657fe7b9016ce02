#include <algorithm>

#include "device/squash.h"
#include "host/launch.h"
#include "kernels/recurrence_args.h"
#include "kernels/select.h"

namespace hotgraph::metal {
namespace {

using op::Recurrence;

/// One core reads this many weights in about the time that the dispatches of a step take.
constexpr int64_t kMostWeightsForOneGroup = 1 << 18;
/// Keeps a dispatch far below the watchdog's limit.
constexpr int64_t kMostStepsInDispatch = 1024;

RecurrenceArgs args_for(const Problem& problem) {
  const auto& layer = std::get<Recurrence>(problem.op);
  const auto has = [&](Recurrence::Input input) { return optional_input(problem, input) != nullptr; };
  const Shape& x = problem.inputs[Recurrence::kProjected].shape;
  RecurrenceArgs args{.steps = x[0],
                      .batch = x[1],
                      .size = static_cast<uint32_t>(problem.result.shape[2]),
                      .gates = static_cast<uint32_t>(layer.gates()),
                      .early_gates = static_cast<uint32_t>(early_gates(layer)),
                      .functions = {},
                      .clip = layer.clip,
                      .reverse = layer.reverse,
                      .input_forget = layer.input_forget,
                      .has_hidden = has(Recurrence::kHidden),
                      .has_cell = has(Recurrence::kCell),
                      .has_bias = has(Recurrence::kBias),
                      .has_peepholes = has(Recurrence::kPeepholes),
                      .has_lengths = has(Recurrence::kLengths)};
  std::ranges::transform(layer.functions, std::begin(args.functions), [](const op::Squash& function) {
    return SquashArgs{function.kind, function.alpha, function.beta};
  });
  return args;
}

template <class Dispatch>
void in_one_group(const RecurrenceArgs& args, const Dispatch& dispatch) {
  for (int64_t first = 0; first < args.steps; first += kMostStepsInDispatch) {
    dispatch({first, first + kMostStepsInDispatch, first == 0 ? kPhaseStart : kPhaseEarlyProduct, kPhaseUpdate});
  }
}

template <class Dispatch>
void phase_by_phase(const RecurrenceArgs& args, const Dispatch& dispatch) {
  dispatch({0, 0, kPhaseStart, kPhaseStart});
  for (int64_t step = 0; step < args.steps; ++step) {
    for (const RecurrencePhase phase : {kPhaseEarlyProduct, kPhaseLateReset, kPhaseLateProduct, kPhaseUpdate}) {
      const bool is_late = phase == kPhaseLateReset || phase == kPhaseLateProduct;
      if (!is_late || args.early_gates < args.gates) dispatch({step, step + 1, phase, phase});
    }
  }
}

}  // namespace

Selection select_recurrence(const Context& context, const Problem& problem) {
  const Pipeline& pipeline = context.pipeline("kernels/recurrence", "recur");
  const RecurrenceArgs args = args_for(problem);
  const int64_t width = int64_t{args.gates} * args.size;
  const bool is_wide = width * args.size > kMostWeightsForOneGroup;
  const int64_t useful_threads = ceil_div(width, kRecurrenceRowsAtOnce) * kSimdWidth;
  const int64_t threads = std::min<int64_t>(useful_threads, pipeline.threads(is_wide ? 256 : 1024));
  const Grid grid{{is_wide ? ceil_div(useful_threads, threads) : 1, args.batch}, threads};

  const auto launch = [=, &pipeline](Encoder& encoder, const Arguments& arguments) {
    const auto input = [&](Recurrence::Input index) { return optional_input(arguments, index); };
    const auto dispatch = [&](const RecurrenceStretch& stretch) {
      encoder.dispatch(pipeline, grid, input(Recurrence::kProjected), input(Recurrence::kWeights),
                       input(Recurrence::kHidden), input(Recurrence::kCell), input(Recurrence::kBias),
                       input(Recurrence::kPeepholes), input(Recurrence::kLengths), arguments.result, arguments.scratch,
                       args, stretch);
    };
    is_wide ? phase_by_phase(args, dispatch) : in_one_group(args, dispatch);
  };
  Selection selection = accept(is_wide ? "recurrence by phases" : "recurrence", launch);
  selection.kernel->scratch_bytes = static_cast<size_t>(args.batch * (width + args.size)) * sizeof(float);
  return selection;
}

}  // namespace hotgraph::metal
