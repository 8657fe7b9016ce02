#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace hotgraph::cuda {

/// NVIDIA's run-time compiler. It needs no GPU. Thread-safe.
class Nvrtc {
 public:
  /// Throws DeviceError, which says how to install it.
  explicit Nvrtc(std::span<const std::string> folders);

  /// Everything but the source that decides what compile() gives.
  std::string signature(int capability) const;
  /// A cubin for sm_<capability>. Throws DeviceError with the compiler's messages.
  std::string compile(const std::string& source, int capability) const;

 private:
  // As nvrtc.h declares them, which the build does without. A status of 0 is success.
  struct Program;
  using Status = int;
  Status (*create_)(Program**, const char* source, const char* name, int headers, const char* const*,
                    const char* const*) = nullptr;
  Status (*destroy_)(Program**) = nullptr;
  Status (*compile_)(Program*, int count, const char* const* options) = nullptr;
  const char* (*error_string_)(Status) = nullptr;

  /// Something that a compiled program holds.
  struct Product {
    Status (*size)(Program*, size_t*) = nullptr;
    Status (*read)(Program*, char*) = nullptr;
  };
  Product log_, cubin_;

  void check(Status status) const;
  std::string fetch(const Product& product, Program* program) const;

  std::string version_;
};

}  // namespace hotgraph::cuda
