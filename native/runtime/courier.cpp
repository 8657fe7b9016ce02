#include "runtime/courier.h"

namespace hotgraph::detail {

HostTensor in_place(const Tensor& tensor) {
  return {tensor, tensor.strides, tensor.address().as<std::byte>(), tensor.block};
}

std::vector<HostTensor> Courier::read(std::span<const Data* const> sources) const {
  std::vector<HostTensor> values;
  bool queued = false;
  for (const Data* source : sources) {
    const auto* tensor = std::get_if<Tensor>(source);
    if (tensor == nullptr) {
      values.push_back(std::get<HostTensor>(*source));
    } else if (runtime_.is_host()) {
      values.push_back(in_place(*tensor));
    } else {
      tensor->queue_download(values.emplace_back(HostTensor::allocate(*tensor)).data, stream());
      queued = true;
    }
  }
  if (queued) runtime_.wait(stream());
  return values;
}

Tensor Courier::join(const TensorType& type, std::span<const Data> parts) const {
  Tensor whole = Tensor::allocate(runtime_, type);
  // Work on the runtime's stream may still use the block.
  if (is_apart()) apart_->follow(runtime_.stream().handle());
  const bool shared = std::ranges::any_of(parts, is_shared);
  if (shared) stream().follow(kDefaultStream);
  Address next = whole.address();
  for (const Data& part : parts) {
    const size_t bytes = type_of(part).bytes();
    if (bytes == 0) continue;
    if (const auto* tensor = std::get_if<Tensor>(&part)) {
      stream().copy(next, (tensor->is_dense() ? *tensor : tensor->clone()).address(), bytes);
    } else {
      const auto& host = std::get<HostTensor>(part);
      stream().upload(next, host.dense().data, bytes);
    }
    next.offset += bytes;
  }
  if (shared) stream().precede(kDefaultStream);
  return whole;
}

void Courier::fence() const {
  if (is_apart()) apart_->precede(runtime_.stream().handle());
}

}  // namespace hotgraph::detail
