#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace hotgraph::cuda {

/// The part of cuBLASLt that we use, opened at run time for the current device. Thread-safe.
class CublasLt {
 public:
  /// Column-major.
  struct Matrix {
    cudaDataType type = CUDA_R_32F;
    int64_t rows = 0, columns = 0, leading = 0, batch_stride = 0;
    bool transposed = false;
    uint32_t alignment = 0;  ///< In bytes.
  };
  enum class Activation : uint8_t { None = 0, Relu = 2, GeluTanh = 32 };  // Bits of cublasLtEpilogue_t.

  /// d = activation(scale * a b + c + bias), summed in float32. c has d's layout, and the bias d's type, with one value
  /// for each row.
  struct Product {
    Matrix a, b, d;
    int32_t batch = 1;
    float scale = 1;
    bool has_bias = false;
    Activation activation = Activation::None;
    bool allow_tf32 = false;
  };
  /// A bias must be aligned to this.
  static constexpr uintptr_t kBiasAlignment = 16;

  /// cublasLtMatmulHeuristicResult_t
  struct Algorithm {
    std::array<uint64_t, 8> opaque;
    size_t workspace_bytes;
    int status;
    float waves;
    std::array<int, 4> reserved;
  };

  struct Addresses {
    const void *a = nullptr, *b = nullptr, *c = nullptr, *bias = nullptr;
    void *d = nullptr, *workspace = nullptr;
  };

  /// Null if it is not installed or does not start.
  static std::unique_ptr<const CublasLt> open(std::span<const std::string> folders);
  ~CublasLt();

  /// The library's first choice among the algorithms that give the same bits on every run.
  std::optional<Algorithm> choose(const Product& product) const;
  void multiply(const Product& product, const Algorithm& algorithm, const Addresses& addresses,
                cudaStream_t stream) const;

 private:
  struct Calls;
  class Descriptors;
  explicit CublasLt(std::span<const std::string> folders);

  std::unique_ptr<Calls> calls_;
  void* handle_ = nullptr;
};

}  // namespace hotgraph::cuda
