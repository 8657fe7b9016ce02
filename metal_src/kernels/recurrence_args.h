#pragma once

#include "math/ir_args.h"

namespace hotgraph {

struct SquashArgs {
  SquashKind kind;
  float alpha, beta;
};

struct RecurrenceArgs {
  int64_t steps, batch;
  uint32_t size;
  /// 1 for a plain cell, 3 for a GRU and 4 for an LSTM. The early ones multiply the hidden state itself.
  uint32_t gates, early_gates;
  SquashArgs functions[3];
  float clip;
  bool reverse, input_forget;
  bool has_hidden, has_cell, has_bias, has_peepholes, has_lengths;
};

/// A step goes through the phases after the first, but skips the two late ones if all its gates are early.
enum RecurrencePhase : uint32_t { kPhaseStart, kPhaseEarlyProduct, kPhaseLateReset, kPhaseLateProduct, kPhaseUpdate };

/// What one dispatch does. It can take more than one phase only if each sequence has just one group.
struct RecurrenceStretch {
  int64_t first_step, end_step;
  uint32_t first_phase, last_phase;
};

enum : uint32_t { kRecurrenceRowsAtOnce = 4 };

}  // namespace hotgraph
