#pragma once

#include "runtime/lane.h"

namespace hotgraph::detail {

/// A tensor of the CPU's runtime, as the host memory that it is.
HostTensor in_place(const Tensor& tensor);

/// Moves the tensors of one run, on the stream that the run's plans take.
class Courier {
 public:
  explicit Courier(Runtime& runtime) : runtime_(runtime) {}

  /// Leaves the runtime's stream for a lane's.
  void keep_apart(Stream& stream) { apart_ = &stream; }
  bool is_apart() const { return apart_ != nullptr; }
  Stream& stream() const { return apart_ != nullptr ? *apart_ : runtime_.stream(); }

  std::vector<Tensor> enqueue(Lane& lane, const ExecutablePtr& executable, std::span<const Data* const> inputs) const {
    return is_apart() ? lane.enqueue_apart(executable, inputs) : lane.enqueue(executable, inputs);
  }
  /// The elements in host memory, with one wait at most. They may be the sources' own.
  std::vector<HostTensor> read(std::span<const Data* const> sources) const;
  /// A row-major tensor on the device that holds the elements of `parts`, one after another.
  Tensor join(const TensorType& type, std::span<const Data> parts) const;
  Tensor copy(const Data& source) const { return join(type_of(source), std::span(&source, 1)); }
  /// Makes it safe to free the tensors that the work so far uses. Frees are ordered by the runtime's stream.
  void fence() const;

 private:
  Runtime& runtime_;
  Stream* apart_ = nullptr;
};

}  // namespace hotgraph::detail
