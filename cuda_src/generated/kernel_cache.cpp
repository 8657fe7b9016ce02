#include "generated/kernel_cache.h"

#include <utility>

#include "base/text.h"

namespace hotgraph::cuda {

GeneratedKernel::GeneratedKernel(const Context& context, std::string source, const char* name)
    : context_(context), source_(std::move(source)), name_(name) {}

void GeneratedKernel::finish() {
  const std::lock_guard lock(loading_);
  if (is_loaded()) return;
  const std::string code = context_.generated_kernels().machine_code(source_);
  const DeviceScope scope(context_);
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading a generated kernel");
  library_.reset(library);
  cudaKernel_t function = nullptr;
  check(cudaLibraryGetKernel(&function, library, name_), "loading a generated kernel");
  function_ = function;
}

const void* GeneratedKernel::function() {
  if (!is_loaded()) finish();
  return function_;
}

std::shared_ptr<GeneratedKernel> KernelCache::kernel(const std::string& source, const char* name) {
  const std::lock_guard lock(mutex_);
  return kernels_.obtain(source, context_, source, name);
}

std::string KernelCache::machine_code(const std::string& source) const {
  const std::string key = cat(compiler_.signature(context_.compute_capability), '\n', source);
  if (std::optional<std::string> kept = disk_.read(key)) return std::move(*kept);
  std::string code = compiler_.compile(source, context_.compute_capability);
  disk_.write(key, code);
  return code;
}

}  // namespace hotgraph::cuda
