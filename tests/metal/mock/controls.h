#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace emulator {

/// What tests read and set. emulator.py declares the same fields in the same order.
struct Controls {
  using Number = std::atomic<int64_t>;
  enum : int64_t { kAlternating, kForwards, kBackwards };

  Controls();

  // Counts since the process began.
  Number violations = 0;
  Number command_buffers = 0;
  Number dispatches = 0;
  Number blits = 0;
  Number blit_bytes = 0;
  Number wrapped_bytes = 0;  ///< Of buffers over the host's own pages.
  Number waits = 0;
  Number libraries = 0;

  // What exists now.
  Number objects = 0;
  Number allocated_bytes = 0;

  // The machine.
  Number order = kAlternating;  ///< Alternating turns round with each command buffer that has a dispatch.
  Number devices = 1;
  Number gpu_family = 1007;
  Number max_buffer_bytes = int64_t{4} << 30;
  Number pipeline_thread_limit = 1024;

  // Failures to come: 1 stands for the next, and 0 for none.
  Number failing_allocation = 0;
  Number failing_command_buffer = 0;
  Number command_buffer_error = 1;
};

extern "C" [[gnu::visibility("default")]] Controls* emulator_controls();

inline Controls& controls() { return *emulator_controls(); }

/// Counts down to a failure, and tells whether this is it.
bool is_due(Controls::Number& countdown);

/// Counts and prints a use of the API that Apple forbids. The test that is running then fails.
void report_violation(const std::string& message);

/// Reports a violation unless a rule is kept.
inline bool require(bool kept, const char* rule) {
  if (!kept) report_violation(rule);
  return kept;
}

}  // namespace emulator
