#include "runtime/staging.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

#include "base/text.h"
#include "runtime/courier.h"
#include "runtime/feeds.h"

namespace hotgraph::detail {
namespace {

/// Less than this is copied in about the time that it takes to wake a thread.
constexpr size_t kLargeBytes = size_t{1} << 20;

Operand operand_of(const TensorType& type, const Strides& strides) {
  return {type, strides, size_of(type.dtype), true};
}

}  // namespace

void copy_on_host(const Runtime& runtime, std::byte* destination, const HostTensor& source) {
  const Strides dense = row_major(source.shape);
  if (source.bytes() < kLargeBytes || !is_aligned(source)) {
    return copy_strided(destination, dense, source.data, source.strides, source.shape, size_of(source.dtype));
  }
  Backend& host = *runtime.host();
  const Op copy = copy_map(source.dtype);
  const Operand input = operand_of(source, source.strides);
  const Buffer from(source.data, source.bytes()), to(destination, source.bytes());
  const Address start{&from, 0};
  host.select({copy, std::span(&input, 1), operand_of(source, dense)})
      .kernel->launch(*host.make_stream(), {std::span(&start, 1), {&to, 0}, {}});
}

std::unique_ptr<Buffer> allocate_staging(const Runtime& runtime, size_t bytes) {
  return runtime.backend().allocate(std::bit_ceil(std::max(bytes, kLargeBytes)), Memory::Staging);
}

HostTensor allocate_result(const TensorType& type) {
  void* memory = ::operator new(type.bytes(), std::align_val_t{kAlignment}, std::nothrow);
  if (memory == nullptr) fail<OutOfMemoryError>("out of host memory: ", type, " needs ", type.bytes(), " bytes");
  return {type,
          row_major(type.shape),
          static_cast<std::byte*>(memory),
          {memory, [](void* block) { ::operator delete(block, std::align_val_t{kAlignment}); }}};
}

Stager::Stager(std::shared_ptr<Runtime> runtime, size_t limit) : runtime_(std::move(runtime)), idle_(limit) {}

void Stager::make_private(Inputs& inputs) {
  std::vector<Data*> tensors;
  for (std::optional<Data>& input : inputs) {
    if (input) tensors.push_back(&*input);
  }
  for (auto& [input, items] : inputs.sequences) {
    for (Data& item : items) tensors.push_back(&item);
  }
  size_t bytes = 0;
  for (const Data* data : tensors) {
    if (const auto* host = std::get_if<HostTensor>(data)) bytes += round_up(host->bytes(), kAlignment);
  }
  const std::shared_ptr<Buffer> staging = runtime_->is_host() || bytes < kLargeBytes ? nullptr : borrow(bytes);

  size_t offset = 0;
  for (Data* data : tensors) {
    const auto* host = std::get_if<HostTensor>(data);
    if (host == nullptr) {
      *data = Courier(*runtime_).copy(*data);
      continue;
    }
    HostTensor copy = staging ? HostTensor{*host, row_major(host->shape), staging->data() + offset, staging}
                              : HostTensor::allocate(*host);
    offset += round_up(host->bytes(), kAlignment);
    copy_on_host(*runtime_, copy.data, *host);
    *data = std::move(copy);
  }
  inputs.are_private = true;
  inputs.are_staged = staging != nullptr;
}

std::shared_ptr<Buffer> Stager::borrow(size_t bytes) {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) return nullptr;
  std::unique_ptr<Buffer> buffer = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();
  if (!buffer || buffer->bytes() < bytes) {
    buffer.reset();
    try {
      buffer = allocate_staging(*runtime_, bytes);
    } catch (...) {
      give_back(nullptr);
      throw;
    }
  }
  return {buffer.release(),
          [self = shared_from_this()](Buffer* lent) { self->give_back(std::unique_ptr<Buffer>(lent)); }};
}

void Stager::give_back(std::unique_ptr<Buffer> buffer) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(buffer));
}

}  // namespace hotgraph::detail
