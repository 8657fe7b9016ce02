#include "generated/map.h"

#include <algorithm>

#include "base/text.h"
#include "device/map_arguments.h"
#include "generated/dialect.h"
#include "generated/kernel_cache.h"
#include "host/launch.h"

namespace hotgraph::cuda {

Selection select_map(const Context& context, const Problem& problem) {
  const auto kernel = context.generated_kernels().kernel(map_source(problem, kMapDialect), kMapKernelName);
  MapArguments block = map_arguments(problem);
  // Small blocks spread a small tensor over more multiprocessors.
  const unsigned threads = block.threads <= int64_t{256} * context.multiprocessors ? 128 : 256;
  const LaunchShape shape{static_cast<unsigned>(ceil_div(block.threads, threads)), threads};

  const std::string name = block.vectorised ? cat("generated map x", map_width(problem)) : "generated map";
  Selection selection =
      accept(name, [kernel, shape, prepared = std::move(block.words)](CudaStream& stream, const Arguments& arguments) {
        std::vector<uint64_t> words = prepared;
        words[0] = reinterpret_cast<uintptr_t>(arguments.result.as());
        std::ranges::transform(arguments.inputs, words.begin() + 1,
                               [](const Address& input) { return reinterpret_cast<uintptr_t>(input.as()); });
        void* address = words.data();
        launch_untyped(stream, kernel->function(), shape, &address);
      });
  if (!kernel->is_loaded()) selection.kernel->preparation = kernel;
  return selection;
}

}  // namespace hotgraph::cuda
