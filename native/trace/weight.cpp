#include "trace/weight.h"

#include "base/text.h"

namespace hotgraph {
namespace trace {

using detail::Block;

NamedWeight::NamedWeight(std::shared_ptr<detail::Runtime> runtime, detail::HostWeight weight, DType dtype)
    : Source(dtype, element_count(Shape(weight.shape))),
      runtime_(std::move(runtime)),
      name_(std::move(weight.name)),
      format_(static_cast<Quant>(weight.format)),
      whole_(Window::whole({dtype, Shape(weight.shape)})),
      load_([load = std::move(weight.load), stored_type = stored().dtype] {
        const HostArray array = load();
        HostTensor host = detail::borrow(array.view);
        host.owner = array.owner;
        return host.dtype == stored_type ? host : host.converted(stored_type);
      }) {}

Window NamedWeight::stored() const {
  if (format_ == Quant::None) return whole_;
  Shape shape = whole_.shape;
  shape[-1] = row_bytes(format_, shape[-1]);
  return Window::whole({DType::U8, shape});
}

NamedWeight::Load NamedWeight::host() const {
  const std::scoped_lock lock(mutex_);
  if (!load_) fail<InputError>("the weight ", quote(name_), " has been released");
  return load_;
}

void NamedWeight::require_writable() const {
  if (format_ != Quant::None) fail<InputError>("the weight ", quote(name_), " is quantized, and cannot be written to");
}

NamedWeight::Load NamedWeight::host_loader(const Window& window) const {
  if (window.dtype == stored().dtype) return [load = host(), window] { return window.in(load()); };
  return [load = host(), window, format = format_, whole = whole_] {
    const HostTensor floats = HostTensor::allocate(whole);
    dequantize(format, load().data, floats.as<float>(), floats.count());
    return window.in(floats);
  };
}

std::function<HostTensor()> NamedWeight::loader(const Window& window) {
  std::shared_ptr<Block> plain;  // Outlives the lock, since freeing waits for the device.
  {
    const std::scoped_lock lock(mutex_);
    if (plain_.use_count() == 1 && !plain_->is_variable()) plain.swap(plain_);
  }
  return host_loader(window);
}

HostTensor NamedWeight::read(const Window& window) {
  return is_variable() ? fetch(window.in(block())) : host_loader(window)();
}

bool NamedWeight::is_variable() const {
  const std::scoped_lock lock(mutex_);
  return plain_ && plain_->is_variable();
}

std::shared_ptr<Block> NamedWeight::block() {
  {
    const std::scoped_lock lock(mutex_);
    if (plain_) return plain_;
  }
  const HostTensor elements = host()();
  const std::shared_ptr<Block> fresh = runtime_->allocate(elements.bytes(), detail::Use::Weight);
  stored().in(fresh).assign(elements);
  fresh->watch();
  const std::scoped_lock lock(mutex_);
  if (!plain_ && load_) plain_ = fresh;
  return plain_ ? plain_ : fresh;
}

void NamedWeight::give_way(size_t /*needed*/) {
  std::shared_ptr<Block> plain;
  const std::scoped_lock lock(mutex_);
  if (!protected_ && plain_.use_count() == 1 && !plain_->is_variable()) plain.swap(plain_);
}

bool NamedWeight::fits() const {
  RuntimeStats stats;
  runtime_->allocator().report(stats);
  const size_t bytes = round_up(std::max<size_t>(stored().bytes(), 1), kAlignment);
  return stats.weight_bytes + stats.arena_bytes + stats.tensor_bytes + bytes <= runtime_->allocator().limit() &&
         bytes <= runtime_->backend().free_bytes().value_or(SIZE_MAX);
}

void NamedWeight::ensure(bool only_if_it_fits) {
  runtime_->require_open();
  if (has_constants() || (only_if_it_fits && !fits())) return;
  try {
    block();
  } catch (const OutOfMemoryError&) {
    if (!only_if_it_fits) throw;
  }
}

void NamedWeight::evict() {
  Load written;
  if (is_variable()) {
    written_before_ = true;
    const HostTensor now = read(whole_);
    written = [copy = HostTensor::copy_of(now, now.data, now.strides)] { return copy; };
  }
  std::shared_ptr<Block> plain;
  {
    const std::scoped_lock lock(mutex_);
    if (written && load_) load_.swap(written);
    plain.swap(plain_);
  }
  drop();
}

void NamedWeight::release() {
  std::shared_ptr<Block> plain;
  {
    const std::scoped_lock lock(mutex_);
    load_ = nullptr;
    plain.swap(plain_);
  }
  drop();
}

const WeightView* WeightView::of(const detail::Resident& tensor) {
  const auto* weight = std::get_if<std::shared_ptr<Weight>>(&tensor);
  return weight != nullptr ? static_cast<const WeightView*>(weight->get()) : nullptr;
}

Quant WeightView::format() const {
  return window.shape == source->whole().shape && window.is_dense() ? source->format() : Quant::None;
}

std::string WeightView::identity() const {
  std::string key;
  add_to_key(key, source.get());
  window.append_key(key);
  return key;
}

std::shared_ptr<detail::Weight> WeightView::view(const detail::ViewStep& step) const {
  const std::optional<Window> part = window.view(op_of(step));
  return part ? std::make_shared<WeightView>(source, *part) : nullptr;
}

GpuTensor WeightView::on_device() const {
  source->runtime().require_open();
  return to_handle(source->format() == Quant::None ? window.in(source->block())
                                                   : detail::Tensor::upload(source->runtime(), source->read(window)));
}

HostArray WeightView::on_host() const {
  const HostTensor elements = source->read(window);
  return detail::to_array(HostTensor::copy_of(elements, elements.data, elements.strides));
}

}  // namespace trace

detail::HostWeight detail::copy_weight(const TensorView& host) {
  const HostTensor source = borrow(host);
  const HostTensor copy = HostTensor::copy_of(source, source.data, source.strides);
  return {{}, host.dtype, host.shape, 0, [copy] { return to_array(copy); }};
}

}  // namespace hotgraph
