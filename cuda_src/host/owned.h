#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "host/check.h"

// Owners of the runtime's handles. Destroying one never blocks: the driver keeps what queued work still needs.

namespace hotgraph::cuda {

template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { kDestroy(handle); }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;

inline OwnedStream make_nonblocking_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return OwnedStream(stream);
}

}  // namespace hotgraph::cuda
