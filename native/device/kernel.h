#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/host_tensor.h"
#include "ir/ops.h"

namespace hotgraph {

class Buffer;
class Stream;

/// A tensor as a kernel is chosen for it: everything but its address.
struct Operand : TensorType {
  Strides strides;
  /// A power of two that divides the address, in bytes. At least the element size.
  size_t alignment = 1;
  bool present = false;
  /// It is on the device before the plan starts and never changes, and the kernel may ask for it to be packed.
  bool constant = false;
};

/// One node, as `select` sees it. ir/ops.h states what its operands can look like.
struct Problem {
  const Op& op;
  std::span<const Operand> inputs;
  const Operand& result;
  Precision precision = Precision::Stored;
  /// The back end may run its candidates to find the quickest.
  bool tune = false;
};

/// A place in a buffer. That of an absent input is null.
struct Address {
  const Buffer* buffer = nullptr;
  size_t offset = 0;

  template <class T = void>
  T* as() const;
};

struct Arguments {
  std::span<const Address> inputs;
  Address result;
  Address scratch;
  /// Names this step in a Fault. Never 0.
  uint32_t site = 1;
};

/// The form in which a kernel wants a constant input, in place of the strides that it was shown.
struct Packing {
  int input = 0;
  /// Two packings of one constant with the same name share their bytes. A name that depends on the shapes of
  /// activations would make every new shape repack, so it must not.
  std::string name;
  size_t bytes = 0;
  /// Fills host memory that is aligned to 64 bytes. The source has the operand's shape, any strides, and, if the
  /// operand is a float, possibly another float type.
  std::function<void(const HostTensor& source, std::byte* destination)> write;
  /// In place of `write`, for a form that can be made a part at a time. It puts the bytes from `first` to `end` at the
  /// start of `destination`. Each is a multiple of `grain`, or the form's end.
  std::function<void(const HostTensor& source, size_t first, size_t end, std::byte* destination)> write_part{};
  size_t grain = 0;
};

/// Slow work that must precede a kernel's first launch, such as compiling its source. Kernels may share one.
class Preparation {
 public:
  virtual ~Preparation() = default;
  /// Thread-safe. It does nothing once it has succeeded.
  virtual void finish() = 0;
};

/// The code for one Problem, with all its decisions made. It is immutable, and lanes launch it side by side.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Queues the work. The result never overlaps an input, and neither it nor the scratch memory is initialised.
  virtual void launch(Stream& stream, const Arguments& arguments) const = 0;

  std::string name;
  size_t scratch_bytes = 0;
  std::vector<Packing> packings;
  /// What `select` left undone, so that a plan's kernels can be prepared side by side. A launch finishes it if need be.
  std::shared_ptr<Preparation> preparation;
};

/// A kernel, or the reason why there is none.
struct Selection {
  std::unique_ptr<Kernel> kernel;
  std::string refusal{};
};

}  // namespace hotgraph
