#include "libraries/nvrtc.h"

#include <cuda_runtime_api.h>

#include <memory>
#include <vector>

#include "base/text.h"
#include "libraries/shared_library.h"

namespace hotgraph::cuda {
namespace {

constexpr int kMajorVersion = CUDART_VERSION / 1000;

std::vector<std::string> options_for(int capability) {
  // Contracting a * b + c would make a result depend on which ops happened to be fused.
  return {cat("--gpu-architecture=sm_", capability), "--std=c++17", "--fmad=false"};
}

}  // namespace

Nvrtc::Nvrtc(std::span<const std::string> folders) {
  try {
    const SharedLibrary library(cat("libnvrtc.so.", kMajorVersion), folders);
    library.find(create_, "nvrtcCreateProgram");
    library.find(destroy_, "nvrtcDestroyProgram");
    library.find(compile_, "nvrtcCompileProgram");
    library.find(error_string_, "nvrtcGetErrorString");
    library.find(log_.size, "nvrtcGetProgramLogSize");
    library.find(log_.read, "nvrtcGetProgramLog");
    library.find(cubin_.size, "nvrtcGetCUBINSize");
    library.find(cubin_.read, "nvrtcGetCUBIN");

    Status (*read_version)(int*, int*) = nullptr;
    library.find(read_version, "nvrtcVersion");
    int major = 0;
    int minor = 0;
    check(read_version(&major, &minor));
    version_ = cat(major, '.', minor);
    library.preload_neighbour(cat("libnvrtc-builtins.so.", version_));
  } catch (const DeviceError& error) {
    fail<DeviceError>("NVRTC is needed, but ", error.what(),
                      "; install it with: pip install 'nvidia-cuda-nvrtc==", kMajorVersion, ".*'");
  }
}

std::string Nvrtc::signature(int capability) const {
  return cat("NVRTC ", version_, ' ', join(options_for(capability), " "));
}

std::string Nvrtc::compile(const std::string& source, int capability) const {
  Program* program = nullptr;
  check(create_(&program, source.c_str(), "generated.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Program*, Status (*)(Program**)> owner(&program, destroy_);

  const std::vector<std::string> options = options_for(capability);
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());
  if (const Status status = compile_(program, static_cast<int>(pointers.size()), pointers.data())) {
    const std::string log = fetch(log_, program);
    fail<DeviceError>("NVRTC ", version_, " could not compile a kernel for sm_", capability, " (",
                      error_string_(status), "): ", log.substr(0, log.find('\0')));
  }
  return fetch(cubin_, program);
}

void Nvrtc::check(Status status) const {
  if (status != 0) fail<DeviceError>("NVRTC failed: ", error_string_(status));
}

std::string Nvrtc::fetch(const Product& product, Program* program) const {
  size_t size = 0;
  check(product.size(program, &size));
  std::string bytes(size, '\0');
  check(product.read(program, bytes.data()));
  return bytes;
}

}  // namespace hotgraph::cuda
