#include "trace/eager.h"
#include "trace/function.h"
#include "trace/weight.h"

namespace hotgraph {
namespace trace {
namespace {

using detail::EagerCall;
using detail::Recording;
using detail::Resident;

class RuntimeWorkspace final : public detail::Workspace {
 public:
  explicit RuntimeWorkspace(std::shared_ptr<detail::Runtime> runtime)
      : commons_(std::make_shared<Commons>(std::move(runtime))), calls_(commons_) {}

  std::shared_ptr<Recording> record() override { return std::make_shared<Recorder>(commons_); }

  std::shared_ptr<detail::Function> function(std::string_view name, const SessionOptions& options) override {
    commons_->runtime()->require_open();
    return make_function(commons_, name, options);
  }

  std::shared_ptr<detail::Weight> add_weight(detail::HostWeight weight, std::optional<DType> dtype) override {
    const std::shared_ptr<detail::Runtime>& runtime = commons_->runtime();
    runtime->require_open();
    const bool converts = dtype && is_float(weight.dtype) && static_cast<Quant>(weight.format) == Quant::None;
    const DType kept = converts ? *dtype : weight.dtype;
    const auto named = std::make_shared<NamedWeight>(runtime, std::move(weight), kept);
    runtime->allocator().add_reclaimable(named);
    return std::make_shared<WeightView>(named, named->whole());
  }

  std::shared_ptr<const EagerCall> find(std::string& key, std::span<Resident> operands) override {
    return calls_.find(key, operands);
  }
  std::shared_ptr<Recording> record_call(std::span<const Resident> operands) override {
    return calls_.record(operands);
  }
  std::shared_ptr<const EagerCall> learn(const std::string& key, Recording& recording, std::span<const Traced> results,
                                         int form) override {
    return calls_.learn(key, dynamic_cast<Recorder&>(recording), results, form);
  }
  void forget_calls() override { calls_.clear(); }

 private:
  std::shared_ptr<Commons> commons_;
  EagerCalls calls_;
};

}  // namespace
}  // namespace trace

std::shared_ptr<detail::Workspace> detail::make_workspace(const DeviceRuntime& runtime) {
  return std::make_shared<trace::RuntimeWorkspace>(Access::inside(runtime));
}

}  // namespace hotgraph
