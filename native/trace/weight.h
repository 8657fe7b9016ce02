#pragma once

#include "base/quant.h"
#include "trace/source.h"

namespace hotgraph::trace {

/// A weight whose elements the host holds. Its plain copy on the device is a cache, which goes when a plan takes the
/// weight as a constant or memory is short, unless it has been written to and so is the only true one.
class NamedWeight final : public Source, public detail::Reclaimable {
 public:
  NamedWeight(std::shared_ptr<detail::Runtime> runtime, detail::HostWeight weight, DType dtype);

  const std::string& name() const { return name_; }
  detail::Runtime& runtime() const { return *runtime_; }
  Quant format() const { return format_; }
  /// All of it, as floats if it is quantized, and as it is stored.
  const Window& whole() const { return whole_; }
  Window stored() const;

  std::shared_ptr<detail::Block> block() override;
  bool is_variable() const override;
  bool was_ever_written() const { return written_before_ || is_variable(); }
  void give_way(size_t needed) override;
  HostTensor read(const Window& window);
  /// Throws InputError once it has been released.
  void require_alive() const { host(); }
  void require_writable() const;

  void ensure(bool only_if_it_fits);
  void protect(bool on) { protected_ = on; }
  void evict();
  void release();

 private:
  using Load = std::function<HostTensor()>;

  std::function<HostTensor()> loader(const Window& window) override;
  Load host() const;
  Load host_loader(const Window& window) const;
  bool fits() const;

  std::shared_ptr<detail::Runtime> runtime_;
  std::string name_;
  Quant format_;
  Window whole_;
  std::atomic<bool> protected_ = false, written_before_ = false;

  mutable std::mutex mutex_;  ///< Never held around an allocation.
  Load load_;                 ///< Gives it as it is stored, row-major. Empty once it has been released.
  std::shared_ptr<detail::Block> plain_;
};

/// What every detail::Weight is.
class WeightView final : public detail::Weight {
 public:
  WeightView(std::shared_ptr<NamedWeight> source, const Window& window) : source(std::move(source)), window(window) {}
  static const WeightView* of(const detail::Resident& tensor);

  /// None for any view but the whole.
  Quant format() const;

  DType dtype() const override { return window.dtype; }
  std::vector<int64_t> shape() const override { return window.shape.vector(); }
  bool is_dense() const override { return window.is_dense(); }
  std::string_view quantization() const override { return format() == Quant::None ? "" : info_of(format()).name; }
  std::string identity() const override;
  std::shared_ptr<Weight> view(const detail::ViewStep& step) const override;
  GpuTensor on_device() const override;
  bool may_have_changed() const override { return source->was_ever_written(); }
  void require_writable() const override { source->require_writable(); }
  HostArray on_host() const override;
  void ensure(bool only_if_it_fits) const override { source->ensure(only_if_it_fits); }
  void protect(bool on) const override { source->protect(on); }
  void evict() const override { source->evict(); }
  void release() const override { source->release(); }

  const std::shared_ptr<NamedWeight> source;
  const Window window;
};

}  // namespace hotgraph::trace
