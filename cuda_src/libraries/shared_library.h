#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace hotgraph::cuda {

/// One of NVIDIA's libraries, opened at run time. It stays loaded, since they do not survive being unloaded.
class SharedLibrary {
 public:
  /// Looks in `folders`, then where the system's loader does, then in the CUDA toolkit. Throws DeviceError.
  SharedLibrary(const std::string& file, std::span<const std::string> folders);

  /// Throws DeviceError if there is no such function.
  template <class Function>
  void find(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(address_of(name));
  }

  /// Loads a library from the same folder if it is there, for one that this one will ask the loader for by name alone.
  void preload_neighbour(const std::string& file) const;

 private:
  void* address_of(const char* name) const;

  std::filesystem::path path_;
  void* handle_ = nullptr;
};

}  // namespace hotgraph::cuda
