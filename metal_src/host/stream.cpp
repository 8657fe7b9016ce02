#include "host/stream.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/text.h"
#include "host/kernel.h"

namespace hotgraph::metal {
namespace {

constexpr size_t kMaxSlots = 31;
constexpr size_t kMaxInlineBytes = 4096;
/// Host memory passes through shared storage in pieces of this size.
constexpr size_t kRelayBytes = size_t{16} << 20;
/// A cautious guess at how fast memory is copied.
constexpr double kCopiedBytesPerSecond = 10e9;

/// Metal may skip a dispatch that passes a limit, and say nothing.
void dispatch_checked(Batch& batch, const Pipeline& pipeline, const Grid& grid, std::span<const Slot> slots) {
  const auto require = [&](auto amount, auto most, std::string_view what) {
    if (std::cmp_less_equal(amount, most)) return;
    fail<DeviceError>("the Metal kernel ", pipeline.name, " needs ", amount, what, ", and may have only ", most);
  };
  require(grid.threads.count(), pipeline.max_threads, " threads in a group");
  require(grid.threadgroup_bytes, pipeline.max_threadgroup_bytes, " more bytes of threadgroup memory");
  require(std::max({grid.groups.x * grid.threads.x, grid.groups.y * grid.threads.y, grid.groups.z * grid.threads.z}),
          UINT32_MAX, " threads along one axis");
  for (const Slot& slot : slots) require(slot.bytes.size(), kMaxInlineBytes, " bytes of arguments");
  if (grid.groups.count() > 0) batch.commands().dispatch(pipeline, grid, slots);
}

void copy_by_kernel(const Context& context, Batch& batch, Place destination, Place source, size_t bytes) {
  constexpr size_t kVectorBytes = 16;
  const bool wide = (destination.offset | source.offset | bytes) % kVectorBytes == 0;
  const Pipeline& pipeline = context.pipeline("kernels/copy", wide ? "copy_vectors" : "copy_bytes");
  const auto count = static_cast<int64_t>(wide ? bytes / kVectorBytes : bytes);
  const std::array slots{Slot{source}, Slot{destination}, Slot{{}, std::as_bytes(std::span(&count, 1))}};
  dispatch_checked(batch, pipeline, flat_grid(pipeline, count), slots);
}

void transfer(const Context& context, Batch& batch, Place destination, Place source, size_t bytes) {
  if ((destination.offset | source.offset | bytes) % CommandBuffer::kBlitAlignment == 0) {
    batch.commands().blit(destination, source, bytes);
  } else {
    copy_by_kernel(context, batch, destination, source, bytes);
  }
}

Batch& batch_to_copy(Queue::Turn& turn, size_t bytes) {
  return turn.batch(static_cast<double>(bytes) / kCopiedBytesPerSecond);
}

/// Encodes one kernel. How many dispatches it has is not known beforehand, so if it might hold the GPU for long, each
/// is taken to last that long.
class KernelEncoder final : public Encoder {
 public:
  KernelEncoder(Queue::Turn& turn, double seconds) : turn_(turn), seconds_(seconds) {}

  void dispatch_list(const Pipeline& pipeline, const Grid& grid, std::span<const Binding> bindings) override {
    Batch& batch = next_batch();
    std::array<Slot, kMaxSlots> slots;
    for (size_t i = 0; i < bindings.size(); ++i) slots.at(i) = slot_for(bindings[i], batch);
    dispatch_checked(batch, pipeline, grid, std::span(slots).first(bindings.size()));
  }

  // A blit would end the compute encoder, and drain the GPU twice.
  void copy(Address destination, Address source, size_t bytes) override {
    if (bytes == 0) return;
    copy_by_kernel(turn_.context(), next_batch(), MetalBuffer::place_of(destination), MetalBuffer::place_of(source),
                   bytes);
  }

 private:
  Batch& next_batch() {
    constexpr double kLongSeconds = 1, kDispatchSeconds = 10e-6;
    return turn_.batch(kDispatchSeconds + (seconds_ > kLongSeconds ? seconds_ : std::exchange(seconds_, 0)));
  }

  static Slot slot_for(const Binding& binding, const Batch& batch) {
    if (binding.kind == Binding::Kind::Bytes) return {{}, binding.bytes};
    if (binding.kind == Binding::Kind::Fault) return {batch.fault_record()};
    return {binding.address.buffer != nullptr ? MetalBuffer::place_of(binding.address) : batch.placeholder()};
  }

  Queue::Turn& turn_;
  double seconds_;
};

class BatchEvent final : public Event {
 public:
  explicit BatchEvent(std::shared_ptr<Queue> queue) : queue_(std::move(queue)), number_(queue_->commit()) {}
  bool reached() const override { return queue_->has_ended(number_); }
  void wait() const override { queue_->wait(number_); }

 private:
  std::shared_ptr<Queue> queue_;
  uint64_t number_;
};

}  // namespace

void MetalStream::launch(std::span<const Launch> launches) {
  Queue::Turn turn(*queue_, findings_);
  for (const Launch& step : launches) {
    const auto& kernel = static_cast<const MetalKernel&>(*step.kernel);
    KernelEncoder encoder(turn, kernel.estimated_seconds);
    kernel.encode(encoder, step.arguments);
  }
}

double MetalStream::time(const Launch& step) {
  queue_->wait(queue_->commit());
  findings_->gpu_seconds = 0;
  step.kernel->launch(*this, step.arguments);
  queue_->wait(queue_->commit());
  return findings_->gpu_seconds;
}

void MetalStream::upload(Address destination, const void* source, size_t bytes) {
  if (bytes == 0) return;
  queue_->allocator().count_upload(bytes);
  if (const auto staging = queue_->allocator().find(source, bytes)) return copy(destination, {staging.get()}, bytes);
  Queue::Turn turn(*queue_, findings_);
  for (size_t done = 0; done < bytes; done += kRelayBytes) {
    const size_t piece = std::min(kRelayBytes, bytes - done);
    Batch& batch = batch_to_copy(turn, piece);
    const Place relay = batch.relay(piece);
    std::memcpy(relay.storage->contents() + relay.offset, static_cast<const std::byte*>(source) + done, piece);
    transfer(turn.context(), batch, MetalBuffer::place_of(advanced(destination, done)), relay, piece);
  }
}

void MetalStream::download(void* destination, Address source, size_t bytes) {
  if (bytes == 0) return;
  queue_->allocator().count_download(bytes);
  try {
    if (const auto place = queue_->allocator().reach(destination, bytes)) return copy({place.get()}, source, bytes);
    Queue::Turn turn(*queue_, findings_);
    for (size_t done = 0; done < bytes; done += kRelayBytes) {
      const size_t piece = std::min(kRelayBytes, bytes - done);
      Batch& batch = batch_to_copy(turn, piece);
      const Place relay = batch.relay(piece);
      transfer(turn.context(), batch, relay, MetalBuffer::place_of(advanced(source, done)), piece);
      batch.deliver(static_cast<std::byte*>(destination) + done, relay, piece);
    }
  } catch (...) {
    queue_->wait(queue_->commit());  // The caller may now free what this or an earlier download is to fill.
    throw;
  }
}

void MetalStream::copy(Address destination, Address source, size_t bytes) {
  if (bytes == 0) return;
  Queue::Turn turn(*queue_, findings_);
  transfer(turn.context(), batch_to_copy(turn, bytes), MetalBuffer::place_of(destination),
           MetalBuffer::place_of(source), bytes);
}

std::optional<Fault> MetalStream::wait() {
  queue_->wait(queue_->commit());
  return queue_->collect(*findings_).fault;
}

std::unique_ptr<Event> MetalStream::record() { return std::make_unique<BatchEvent>(queue_); }

}  // namespace hotgraph::metal
