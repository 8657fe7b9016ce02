#include "libraries/cublaslt.h"

#include "base/text.h"
#include "libraries/shared_library.h"

namespace hotgraph::cuda {
namespace {

// These restate cublasLt.h, which the build does without. Its handles are all pointers, and a status of 0 is success.
using Status = int;
using Destroy = Status (*)(void*);
using SetAttribute = Status (*)(void*, int attribute, const void* value, size_t bytes);
using Descriptor = std::unique_ptr<void, Destroy>;

constexpr int kCompute32F = 68, kCompute32FFastTf32 = 77;
constexpr int kOperationTransposeA = 3, kOperationTransposeB = 4, kOperationEpilogue = 7, kOperationBiasPointer = 8;
constexpr int kLayoutBatchCount = 5, kLayoutBatchStride = 6;
constexpr int kPreferMaxWorkspace = 1, kPreferReductionSchemes = 3;
constexpr int kPreferAlignmentA = 5, kPreferAlignmentB = 6, kPreferAlignmentC = 7, kPreferAlignmentD = 8;
constexpr uint32_t kEpilogueDefault = 1, kEpilogueBias = 4;
constexpr uint32_t kReduceInComputeType = 2;
static_assert(sizeof(CublasLt::Algorithm) == 96);

/// What NVIDIA recommends for Hopper. A plan reserves only what the chosen algorithm asks for.
constexpr uint64_t kMaxWorkspaceBytes = uint64_t{32} << 20;

}  // namespace

struct CublasLt::Calls {
  explicit Calls(const SharedLibrary& library) {
    library.find(create, "cublasLtCreate");
    library.find(destroy, "cublasLtDestroy");
    library.find(status_string, "cublasLtGetStatusString");
    library.find(create_operation, "cublasLtMatmulDescCreate");
    library.find(set_operation, "cublasLtMatmulDescSetAttribute");
    library.find(destroy_operation, "cublasLtMatmulDescDestroy");
    library.find(create_layout, "cublasLtMatrixLayoutCreate");
    library.find(set_layout, "cublasLtMatrixLayoutSetAttribute");
    library.find(destroy_layout, "cublasLtMatrixLayoutDestroy");
    library.find(create_preference, "cublasLtMatmulPreferenceCreate");
    library.find(set_preference, "cublasLtMatmulPreferenceSetAttribute");
    library.find(destroy_preference, "cublasLtMatmulPreferenceDestroy");
    library.find(heuristic, "cublasLtMatmulAlgoGetHeuristic");
    library.find(matmul, "cublasLtMatmul");
  }

  void check(Status status) const {
    if (status != 0) fail<DeviceError>("cuBLASLt failed: ", status_string(status));
  }

  template <class... Parameters>
  Descriptor make(Status (*creator)(void**, Parameters...), Destroy destroyer,
                  std::type_identity_t<Parameters>... arguments) const {
    void* descriptor = nullptr;
    check(creator(&descriptor, arguments...));
    return {descriptor, destroyer};
  }

  template <class T>
  void set(SetAttribute setter, const Descriptor& descriptor, int attribute, T value) const {
    check(setter(descriptor.get(), attribute, static_cast<const void*>(&value), sizeof value));
  }

  Status (*create)(void**) = nullptr;
  Status (*create_operation)(void**, int compute_type, cudaDataType scale_type) = nullptr;
  Status (*create_layout)(void**, cudaDataType, uint64_t rows, uint64_t columns, int64_t leading) = nullptr;
  Status (*create_preference)(void**) = nullptr;
  SetAttribute set_operation = nullptr, set_layout = nullptr, set_preference = nullptr;
  Destroy destroy = nullptr, destroy_operation = nullptr, destroy_layout = nullptr, destroy_preference = nullptr;
  const char* (*status_string)(Status) = nullptr;
  Status (*heuristic)(void* handle, void* operation, void* a, void* b, void* c, void* d, void* preference, int wanted,
                      Algorithm* results, int* found) = nullptr;
  Status (*matmul)(void* handle, void* operation, const void* alpha, const void* a, void* a_layout, const void* b,
                   void* b_layout, const void* beta, const void* c, void* c_layout, void* d, void* d_layout,
                   const void* algorithm, void* workspace, size_t workspace_bytes, cudaStream_t stream) = nullptr;
};

/// Made afresh for each call, because they hold the bias's address and lanes launch side by side.
class CublasLt::Descriptors {
 public:
  Descriptors(const Calls& calls, const Product& product, uintptr_t bias)
      : operation(calls.make(calls.create_operation, calls.destroy_operation,
                             product.allow_tf32 ? kCompute32FFastTf32 : kCompute32F, CUDA_R_32F)),
        a(layout(calls, product.a, product.batch)),
        b(layout(calls, product.b, product.batch)),
        d(layout(calls, product.d, product.batch)) {
    const uint32_t epilogue = static_cast<uint32_t>(product.activation) | (product.has_bias ? kEpilogueBias : 0);
    calls.set<int32_t>(calls.set_operation, operation, kOperationTransposeA, product.a.transposed);
    calls.set<int32_t>(calls.set_operation, operation, kOperationTransposeB, product.b.transposed);
    calls.set(calls.set_operation, operation, kOperationEpilogue, epilogue ? epilogue : kEpilogueDefault);
    if (product.has_bias) calls.set(calls.set_operation, operation, kOperationBiasPointer, bias);
  }

  Descriptor operation, a, b, d;

 private:
  static Descriptor layout(const Calls& calls, const Matrix& matrix, int32_t batch) {
    Descriptor result =
        calls.make(calls.create_layout, calls.destroy_layout, matrix.type, static_cast<uint64_t>(matrix.rows),
                   static_cast<uint64_t>(matrix.columns), matrix.leading);
    if (batch > 1) {
      calls.set(calls.set_layout, result, kLayoutBatchCount, batch);
      calls.set(calls.set_layout, result, kLayoutBatchStride, matrix.batch_stride);
    }
    return result;
  }
};

std::unique_ptr<const CublasLt> CublasLt::open(std::span<const std::string> folders) {
  try {
    return std::unique_ptr<const CublasLt>(new CublasLt(folders));
  } catch (const DeviceError&) {
    return nullptr;
  }
}

CublasLt::CublasLt(std::span<const std::string> folders)
    : calls_(std::make_unique<Calls>(SharedLibrary(cat("libcublasLt.so.", CUDART_VERSION / 1000), folders))) {
  calls_->check(calls_->create(&handle_));
}

CublasLt::~CublasLt() { calls_->destroy(handle_); }

std::optional<CublasLt::Algorithm> CublasLt::choose(const Product& product) const {
  const Calls& calls = *calls_;
  // The search reads nothing from the bias's address but its alignment.
  const Descriptors descriptors(calls, product, kBiasAlignment);
  const Descriptor preference = calls.make(calls.create_preference, calls.destroy_preference);
  calls.set(calls.set_preference, preference, kPreferMaxWorkspace, kMaxWorkspaceBytes);
  // The other ways of splitting the sum round its parts to the result's type.
  calls.set(calls.set_preference, preference, kPreferReductionSchemes, kReduceInComputeType);
  calls.set(calls.set_preference, preference, kPreferAlignmentA, product.a.alignment);
  calls.set(calls.set_preference, preference, kPreferAlignmentB, product.b.alignment);
  calls.set(calls.set_preference, preference, kPreferAlignmentC, product.d.alignment);
  calls.set(calls.set_preference, preference, kPreferAlignmentD, product.d.alignment);

  Algorithm algorithm{};
  int found = 0;
  const Status status =
      calls.heuristic(handle_, descriptors.operation.get(), descriptors.a.get(), descriptors.b.get(),
                      descriptors.d.get(), descriptors.d.get(), preference.get(), 1, &algorithm, &found);
  if (status != 0 || found == 0 || algorithm.status != 0) return std::nullopt;
  return algorithm;
}

void CublasLt::multiply(const Product& product, const Algorithm& algorithm, const Addresses& addresses,
                        cudaStream_t stream) const {
  const Descriptors descriptors(*calls_, product, reinterpret_cast<uintptr_t>(addresses.bias));
  const float beta = addresses.c ? 1.0F : 0.0F;
  calls_->check(calls_->matmul(handle_, descriptors.operation.get(), &product.scale, addresses.a, descriptors.a.get(),
                               addresses.b, descriptors.b.get(), &beta, addresses.c ? addresses.c : addresses.d,
                               descriptors.d.get(), addresses.d, descriptors.d.get(), algorithm.opaque.data(),
                               addresses.workspace, algorithm.workspace_bytes, stream));
}

}  // namespace hotgraph::cuda
