#include "runtime/checks.h"

#include "base/text.h"
#include "runtime/compiler.h"

namespace hotgraph::detail {
namespace {

constexpr std::byte kPoison{0xff};

}  // namespace

void poison(Stream& stream, Address start, size_t bytes) {
  if (bytes > 0) stream.upload(start, std::vector(bytes, kPoison).data(), bytes);
}

void launch_with_checks(Runtime& runtime, Stream& stream, const Plan& plan, size_t index, const Arguments& arguments) {
  const Step& step = plan.steps[index];
  std::vector<Address> guards;
  const auto prepare = [&](const Location& location, Address start, size_t bytes) {
    const bool guarded = bytes > 0 && location.slot == Location::Slot::Arena;
    poison(stream, start, guarded ? bytes + Compiler::kGuardBytes : bytes);
    if (guarded) guards.push_back({start.buffer, start.offset + bytes});
  };
  prepare(step.result, arguments.result, step.owned_bytes);
  prepare(step.scratch, arguments.scratch, step.kernel->scratch_bytes);
  step.kernel->launch(stream, arguments);

  std::vector<std::byte> seen(guards.size() * Compiler::kGuardBytes);
  for (size_t j = 0; j < guards.size(); ++j) {
    stream.download(&seen[j * Compiler::kGuardBytes], guards[j], Compiler::kGuardBytes);
  }
  runtime.wait(stream);
  if (std::ranges::any_of(seen, [](std::byte value) { return value != kPoison; })) {
    fail<Error>("step ", index, " (", step.op, ", ", step.kernel->name, ") wrote past the end of its memory");
  }
}

}  // namespace hotgraph::detail
