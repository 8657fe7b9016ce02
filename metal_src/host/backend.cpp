#include "host/backend.h"

#include <mutex>
#include <vector>

#include "base/text.h"
#include "host/measure.h"
#include "host/selector.h"
#include "host/stream.h"

namespace hotgraph::metal {
namespace {

/// A command buffer runs only once, so each replay encodes the schedule anew.
class Replay final : public Linked {
 public:
  Replay(MetalStream& stream, std::span<const Launch> launches)
      : stream_(stream), launches_(launches.begin(), launches.end()) {}
  void replay() override { stream_.launch(launches_); }

 private:
  MetalStream& stream_;
  std::vector<Launch> launches_;
};

class MetalBackend final : public Backend {
 public:
  MetalBackend(std::shared_ptr<const Gpu> gpu, std::string description)
      : description_(std::move(description)), queue_(std::make_shared<Queue>(std::move(gpu))), selector_(queue_) {}

  std::string description() const override { return description_; }
  bool is_host() const override { return false; }
  bool has_unified_memory() const override { return queue_->info().unified_memory; }

  DType compute_type(DType declared, Precision precision) const override {
    if (declared != DType::F32 || precision == Precision::Stored || precision == Precision::TF32) return declared;
    return precision == Precision::BF16 ? DType::BF16 : DType::F16;
  }

  std::unique_ptr<Buffer> allocate(size_t bytes, Memory kind) override {
    return queue_->allocator().allocate(bytes, kind);
  }

  std::unique_ptr<Buffer> wrap(void* data, size_t bytes) override {
    if (auto buffer = queue_->allocator().find(data, bytes)) return buffer;
    fail<UnsupportedError>("a Metal runtime can wrap only the memory of its own tensors; copy other memory into one");
  }

  std::unique_ptr<Buffer> borrow(void* data, size_t bytes) override { return queue_->allocator().reach(data, bytes); }

  std::optional<size_t> free_bytes() const override { return queue_->allocator().free_bytes(); }
  Traffic traffic() const override { return queue_->allocator().traffic(); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<MetalStream>(queue_); }
  Selection select(const Problem& problem) override { return selector_.select(problem); }

  std::unique_ptr<Linked> link(Stream& stream, std::span<const Launch> launches) override {
    return std::make_unique<Replay>(static_cast<MetalStream&>(stream), launches);
  }

  std::vector<double> time(Stream& stream, std::span<const Launch> launches) override {
    std::vector<double> seconds;
    seconds.reserve(launches.size());
    for (const Launch& launch : launches) seconds.push_back(static_cast<MetalStream&>(stream).time(launch));
    return seconds;
  }

  Ceilings ceilings() override {
    const std::scoped_lock lock(measuring_);
    if (!ceilings_) ceilings_ = measure_ceilings(queue_);
    return *ceilings_;
  }

 private:
  std::string description_;
  std::shared_ptr<Queue> queue_;
  Selector selector_;
  std::mutex measuring_;
  std::optional<Ceilings> ceilings_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<const Gpu> gpu, std::string description) {
  return std::make_unique<MetalBackend>(std::move(gpu), std::move(description));
}

}  // namespace hotgraph::metal
