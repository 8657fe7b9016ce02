// Loads a model, and plans each of its segments.

#include <span>

#include "hotgraph/hotgraph.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  using namespace hotgraph;
  const DeviceRuntime runtime("cpu", {.threads = 1, .memory_limit = size_t{4} << 20, .library_dirs = {}});
  try {
    const GraphSession session = load(std::span(data, size), runtime);
    // Planning a segment runs those before it, and a valid loop may never end.
    if (!session.operators().contains("Loop")) session.explain();
  } catch (const Error&) {
  }
  return 0;
}
