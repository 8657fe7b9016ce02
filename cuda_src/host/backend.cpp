#include "host/backend.h"

#include <array>

#include "base/text.h"
#include "decoding/select.h"
#include "generated/map.h"
#include "hopper/select.h"
#include "host/allocator.h"
#include "host/launch.h"
#include "host/timing.h"
#include "kernels/select.h"
#include "linear/select.h"
#include "products/select.h"
#include "quantized/select.h"
#include "tensor_core/select.h"

namespace hotgraph::cuda {
namespace {

struct Candidate {
  bool (*handles)(const Op&);
  Selection (*select)(const Context&, const Problem&);
};

// The first candidate that does not refuse wins.
constexpr std::array kCandidates = {
    Candidate{holds<op::Map>, select_map},
    Candidate{holds<op::MatMul>, select_one_row_product},
    Candidate{holds<op::MatMul>, select_product},
    Candidate{holds<op::MatMul>, select_general_matmul},
    Candidate{holds<op::Conv>, select_depthwise_conv},
    Candidate{holds<op::Conv>, select_product},
    Candidate{holds<op::Conv>, select_direct_conv},
    Candidate{holds<op::Attention>, select_hopper_attention},
    Candidate{holds<op::Attention>, select_flash_attention},
    Candidate{holds<op::Attention>, select_general_attention},
    Candidate{holds<op::Norm>, select_norm},
    Candidate{holds<op::GatedProduct>, select_gated_product},
    Candidate{holds<op::NormedConv>, select_normed_conv},
    Candidate{holds<op::RotatedNorm>, select_rotated_norm},
    Candidate{holds<op::Softmax>, select_softmax},
    Candidate{holds<op::Pool>, select_half_max_pool},
    Candidate{holds<op::Pool>, select_pool},
    Candidate{holds<op::RegionPool>, select_region_pool},
    Candidate{holds<op::Reinterpret>, select_reinterpret},
    Candidate{holds<op::Reduce>, select_reduce},
    Candidate{holds<op::Scan>, select_scan},
    Candidate{holds<op::Sort>, select_sort},
    Candidate{holds<op::Suppress>, select_suppress},
    Candidate{holds<op::Gather>, select_gather},
    Candidate{holds<op::Scatter>, select_scatter},
    Candidate{holds<op::Iota>, select_iota},
    Candidate{holds<op::Tick>, select_tick},
    Candidate{holds<op::Recurrence>, select_recurrence},
    Candidate{holds<op::Lookup>, select_lookup},
    Candidate{holds<op::Linear>, select_matvec},
    Candidate{holds<op::Linear>, select_packed_linear},
    Candidate{holds<op::Linear>, select_linear_by_matmul},
    Candidate{holds<op::CachedAttention>, select_decode_attention},
    Candidate{holds<op::CachedAttention>, select_prefill_attention},
    Candidate{holds<op::Sample>, select_sample},
    Candidate{holds<op::Calibrate>, select_calibrate},
    Candidate{holds<op::IntegerProduct>, select_integer_product},
    Candidate{holds<op::BlockProduct>, select_block_product},
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int index, std::string description, const BackendOptions& options)
      : description_(std::move(description)),
        context_(std::make_shared<Context>(index, options)),
        allocator_(std::make_shared<Allocator>(context_)) {}

  std::string description() const override { return description_; }
  bool is_host() const override { return false; }

  DType compute_type(DType declared, Precision precision) const override {
    if (declared == DType::F32 && (precision == Precision::F16 || precision == Precision::FP8)) return DType::F16;
    if (declared == DType::F32 && precision == Precision::BF16) return DType::BF16;
    return declared;
  }

  std::unique_ptr<Buffer> allocate(size_t bytes, Memory kind) override { return allocator_->allocate(bytes, kind); }
  std::optional<size_t> free_bytes() const override { return allocator_->free_bytes(); }
  Traffic traffic() const override { return allocator_->traffic(); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CudaStream>(context_, allocator_); }
  std::unique_ptr<Stream> adopt_stream(uintptr_t handle) override {
    return CudaStream::adopt(context_, allocator_, handle);
  }

  Selection select(const Problem& problem) override {
    const DeviceScope scope(*context_);
    std::vector<std::string> refusals;
    for (const Candidate& candidate : kCandidates) {
      if (!candidate.handles(problem.op)) continue;
      Selection selection = candidate.select(*context_, problem);
      if (selection.kernel) return selection;
      refusals.push_back(std::move(selection.refusal));
    }
    return refuse(refusals.empty() ? "CUDA has no kernel for this op" : join(refusals, "; "));
  }

  std::unique_ptr<Linked> link(Stream& stream, std::span<const Launch> launches) override {
    return static_cast<CudaStream&>(stream).link(launches);
  }

  std::vector<double> time(Stream& stream, std::span<const Launch> launches) override {
    return time_launches(static_cast<CudaStream&>(stream), *allocator_, launches);
  }
  Ceilings ceilings() override { return ceilings_of(*context_); }

 private:
  std::string description_;
  std::shared_ptr<const Context> context_;
  std::shared_ptr<Allocator> allocator_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int index, std::string description, const BackendOptions& options) {
  return std::make_unique<CudaBackend>(index, std::move(description), options);
}

}  // namespace hotgraph::cuda
