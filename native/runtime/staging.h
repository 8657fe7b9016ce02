#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/runtime.h"

namespace hotgraph::detail {

struct Inputs;

/// Writes the elements, row-major, to host memory. A large tensor is shared out among the runtime's CPU threads,
/// because one core copies at a fraction of the speed of the bus.
void copy_on_host(const Runtime& runtime, std::byte* destination, const HostTensor& source);

/// Staging memory of at least this size. Pinning is slow, so sizes start large and double.
std::unique_ptr<Buffer> allocate_staging(const Runtime& runtime, size_t bytes);

/// As HostTensor::allocate(), but aligned as a plan's results must be on a GPU.
HostTensor allocate_result(const TensorType& type);

/// Copies the inputs of runs that start later, so that the caller may reuse its own memory at once. Thread-safe.
///
/// For a GPU, large ones go straight into staging memory, from which the run uploads them with no second copy.
class Stager : public std::enable_shared_from_this<Stager> {
 public:
  /// At most `limit` runs hold staging memory at a time. The others make do with ordinary memory.
  Stager(std::shared_ptr<Runtime> runtime, size_t limit);

  /// Replaces each tensor with a row-major copy on the same side.
  void make_private(Inputs& inputs);

 private:
  /// Null if all are lent.
  std::shared_ptr<Buffer> borrow(size_t bytes);
  void give_back(std::unique_ptr<Buffer> buffer);

  std::shared_ptr<Runtime> runtime_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Buffer>> idle_;  ///< Null where none has been allocated yet.
};

}  // namespace hotgraph::detail
