#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>

#include "runtime/compiler.h"
#include "runtime/tensor.h"
#include "trace/window.h"

namespace hotgraph::trace {

/// The weights that the traces of one runtime have folded and packed.
using Stores = detail::Holdings;

/// Null if the variant holds something other than a GpuTensor.
template <class Variant>
const detail::Tensor* tensor_of(const Variant& value) {
  const auto* handle = std::get_if<GpuTensor>(&value);
  return handle != nullptr ? detail::Access::inside(*handle).get() : nullptr;
}

/// A constant, for as long as what was folded and packed from it is to be kept.
class Lease {
 public:
  Lease(ConstantPtr constant, std::shared_ptr<Stores> stores)
      : constant_(std::move(constant)), stores_(std::move(stores)) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { stores_->weights->forget(stores_->folder->forget(constant_)); }

  const ConstantPtr& constant() const { return constant_; }

 private:
  ConstantPtr constant_;
  std::shared_ptr<Stores> stores_;
};
using LeasePtr = std::shared_ptr<const Lease>;

/// Something that holds plans.
class Dependent {
 public:
  virtual ~Dependent() = default;
  /// Lets go of them. A run in flight keeps what it uses.
  virtual void drop_plans() = 0;
};

/// Memory outside any trace that a trace reads: a tensor's block, or a named weight.
///
/// It counts as constant until it is written, and is *variable* from then on.
class Source {
 public:
  Source(DType dtype, int64_t count) : memory_type_{dtype, {count}} {}
  virtual ~Source() = default;

  /// All of it, as a vector.
  const TensorType& memory_type() const { return memory_type_; }
  virtual std::shared_ptr<detail::Block> block() = 0;
  virtual bool is_variable() const = 0;
  /// Whether it is variable. If that is news, what took it for constant is dropped, so hold no lock.
  bool settle();

  /// A window of it as a constant. A window of a quantized weight's own bytes gives its blocks.
  LeasePtr lease(const Window& window, const std::shared_ptr<Stores>& stores);
  /// Lets go of the constants that no plan uses.
  void shed();
  void add_dependent(const std::shared_ptr<Dependent>& dependent);

 protected:
  virtual std::function<HostTensor()> loader(const Window& window) = 0;
  /// Drops its constants and the plans that use it.
  void drop();
  bool has_constants() const;

 private:
  TensorType memory_type_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Lease>> leases_;
  /// Those that show all of it. There is no bound to the others, so they go with their plans.
  std::vector<LeasePtr> kept_;
  std::vector<std::weak_ptr<Dependent>> dependents_;
};

/// The memory of a tensor that a function closes over.
class CapturedBlock final : public Source {
 public:
  explicit CapturedBlock(const detail::Tensor& tensor);

  std::shared_ptr<detail::Block> block() override { return block_; }
  bool is_variable() const override { return block_->is_variable(); }
  const detail::Block* address() const { return block_.get(); }
  /// No tensor shows it any more.
  bool is_abandoned() const { return block_.use_count() == 1; }

 private:
  std::function<HostTensor()> loader(const Window& window) override;

  std::shared_ptr<detail::Block> block_;
};

/// A tensor's elements, once the work queued so far is done. A fault is left for the next wait.
HostTensor fetch(const detail::Tensor& tensor);

/// What the recordings of one runtime have in common.
class Commons {
 public:
  explicit Commons(std::shared_ptr<detail::Runtime> runtime) : runtime_(std::move(runtime)) {}

  const std::shared_ptr<detail::Runtime>& runtime() const { return runtime_; }
  /// They last only as long as someone holds them, so that nothing stays on the device for no one.
  std::shared_ptr<Stores> stores();
  std::shared_ptr<Source> source_of(const detail::Tensor& tensor);

 private:
  std::shared_ptr<detail::Runtime> runtime_;
  std::mutex mutex_;
  std::weak_ptr<Stores> stores_;
  std::unordered_map<const detail::Block*, std::weak_ptr<Source>> captured_;
};

}  // namespace hotgraph::trace
