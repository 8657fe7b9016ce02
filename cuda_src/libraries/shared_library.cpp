#include "libraries/shared_library.h"

#include <dlfcn.h>

#include <vector>

#include "base/text.h"

namespace hotgraph::cuda {
namespace {

void* load(const std::filesystem::path& path) { return dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL); }

}  // namespace

SharedLibrary::SharedLibrary(const std::string& file, std::span<const std::string> folders) {
  std::vector<std::filesystem::path> places(folders.begin(), folders.end());
  places.emplace_back();
  places.emplace_back("/usr/local/cuda/lib64");

  std::string problem = "was not found";
  for (const std::filesystem::path& place : places) {
    path_ = place / file;
    handle_ = load(path_);
    if (handle_) return;
    const std::string message = dlerror();
    std::error_code error;
    if (!place.empty() && std::filesystem::exists(path_, error))
      problem = cat("cannot be loaded: ", printable(message));
  }
  fail<DeviceError>(file, ' ', problem);
}

void SharedLibrary::preload_neighbour(const std::string& file) const { load(path_.parent_path() / file); }

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (!address) fail<DeviceError>(printable(path_.string()), " lacks ", name);
  return address;
}

}  // namespace hotgraph::cuda
