#include "runtime/lane.h"

#include <forward_list>
#include <utility>

#include "hotgraph/detail/process.h"
#include "hotgraph/error.h"
#include "ir/key.h"
#include "runtime/checks.h"
#include "runtime/staging.h"
#include "runtime/streamer.h"

namespace hotgraph::detail {
namespace {

/// Enough to overlap copies in both directions with compute. Each costs an arena.
constexpr size_t kGpuLanes = 4;

/// Streamed runs take turns at their ring, so a second arena would only shrink it.
size_t most_lanes(const Runtime& runtime, const SessionOptions& options) {
  if (options.stream_weights) return 1;
  return runtime.is_host() ? usable_cores() : kGpuLanes;
}

}  // namespace

const TensorType& type_of(const Data& data) {
  if (const auto* tensor = std::get_if<Tensor>(&data)) return *tensor;
  return std::get<HostTensor>(data);
}

bool is_shared(const Data& data) {
  const auto* tensor = std::get_if<Tensor>(&data);
  return tensor != nullptr && tensor->block->is_shared();
}

Lane::Lane(std::shared_ptr<Runtime> runtime, bool checks)
    : runtime_(std::move(runtime)), checks_(checks), stream_(runtime_->backend().make_stream()) {}

void Lane::reserve(std::shared_ptr<Block>& block, size_t bytes, const Executable& executable) {
  if (block && block->bytes() >= bytes) return;
  own_links_.clear();
  shared_links_.clear();
  if (block && !runtime_->is_host()) runtime_->wait(*stream_);
  // Inputs that have grown tend to grow again, and each new block costs a wait and all the links.
  const size_t roomy = block ? block->bytes() + block->bytes() / 4 : 0;
  block.reset();
  // Under a limit, the spare part would be taken from others.
  const bool spare = roomy > bytes && runtime_->allocator().limit() == SIZE_MAX;
  try {
    block = runtime_->allocate(spare ? roomy : bytes, Use::Arena);
  } catch (const OutOfMemoryError& error) {
    if (spare) return reserve(block, bytes, executable);
    if (executable.constants.streamed) throw;
    suggest_streaming(error, executable.plan);
  }
}

void Lane::release_memory() {
  own_links_.clear();
  shared_links_.clear();
  stream_->record()->wait();
  arena_.reset();
  ports_.reset();
}

void Lane::launch(const ExecutablePtr& executable, const Slots& slots, Stream& stream) {
  const Plan& plan = executable->plan;
  runtime_->counters().launches += plan.steps.size();
  const Cancellation between_steps = runtime_->is_host() ? cancellation_ : Cancellation();
  const auto launch_step = [&](size_t index, const Launch& step) {
    between_steps.check();
    if (watcher_ != nullptr) {
      watcher_->launch(*runtime_, stream, executable, index, std::span(&step, 1));
    } else if (checks_) {
      launch_with_checks(*runtime_, stream, plan, index, step.arguments);
    } else {
      step.kernel->launch(stream, step.arguments);
    }
  };
  if (const auto& itinerary = executable->constants.streamed) {
    return itinerary->streamer->launch(plan, *itinerary, slots, stream, launch_step);
  }
  schedule_.fill(plan, slots);
  if (watcher_ != nullptr) return watcher_->launch(*runtime_, stream, executable, 0, schedule_.launches());
  for (size_t i = 0; i < plan.steps.size(); ++i) launch_step(i, schedule_.launches()[i]);
}

std::vector<Tensor> Lane::run_on_host(const ExecutablePtr& executable, std::span<const Data* const> inputs) {
  reserve(arena_, executable->plan.arena_bytes, *executable);
  std::vector<Tensor> copies;
  std::forward_list<Buffer> borrowed;
  std::vector<Address> addresses;
  addresses.reserve(inputs.size() + executable->plan.outputs.size());
  for (const Data* input : inputs) {
    if (const auto* tensor = std::get_if<Tensor>(input)) {
      addresses.push_back((tensor->suits_plans() ? *tensor : copies.emplace_back(tensor->clone())).address());
    } else if (const auto& host = std::get<HostTensor>(*input);
               is_row_major(host.shape, host.strides) && is_aligned(host)) {
      addresses.push_back({&borrowed.emplace_front(host.data, host.bytes()), 0});
    } else {
      addresses.push_back(copies.emplace_back(Tensor::upload(*runtime_, host)).address());
    }
  }
  std::vector<Tensor> outputs;
  outputs.reserve(executable->plan.outputs.size());
  for (const TensorType& type : executable->plan.outputs) {
    addresses.push_back(outputs.emplace_back(Tensor::allocate(*runtime_, type)).address());
  }
  const std::span<const Address> places = addresses;
  try {
    launch(executable,
           {arena_->address(), places.first(inputs.size()), places.subspan(inputs.size()),
            executable->constants.addresses},
           *stream_);
  } catch (...) {
    stream_->wait();  // A fault of the steps so far is not the next run's.
    throw;
  }
  runtime_->wait(*stream_);
  return outputs;
}

Address Lane::Ports::add(const TensorType& type) {
  const size_t offset = round_up(bytes, kAlignment);
  bytes = offset + type.bytes();
  return {nullptr, offset};
}

Lane::Ports Lane::lay_out_ports(const Executable& executable, std::span<const Data* const> inputs) {
  Ports ports;
  add_to_key(ports.key, &executable);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(inputs[i]);
    if (tensor != nullptr && (tensor->stays || i + executable.state_count >= inputs.size())) {
      const Address address = ports.inputs.emplace_back(tensor->address());
      add_to_key(ports.key, i, address.buffer, address.as());
    } else {
      ports.inputs.push_back(ports.add(executable.inputs[i]));
    }
  }
  ports.input_bytes = ports.bytes;
  for (const TensorType& type : executable.plan.outputs) ports.outputs.push_back(ports.add(type));
  reserve(arena_, executable.plan.arena_bytes, executable);
  return ports;
}

void Lane::place(Ports& ports, const Buffer& memory) {
  add_to_key(ports.key, &memory);
  for (auto* list : {&ports.inputs, &ports.outputs}) {
    for (Address& address : *list) {
      if (address.buffer == nullptr) address.buffer = &memory;
    }
  }
}

Lane::Ports Lane::prepare_ports(const Executable& executable, std::span<const Data* const> inputs) {
  Ports ports = lay_out_ports(executable, inputs);
  reserve(ports_, ports.bytes, executable);
  place(ports, *ports_->address().buffer);
  return ports;
}

void Lane::submit(const ExecutablePtr& executable, const Ports& ports, Stream& stream, Links& links) {
  const Slots slots{arena_->address(), ports.inputs, ports.outputs, executable->constants.addresses};
  Link* link = links.find(ports.key);
  if (link == nullptr || executable->constants.streamed || watcher_ != nullptr) {
    launch(executable, slots, stream);
    if (link == nullptr) links.insert(ports.key, {executable, {}, nullptr});
    return;
  }
  if (!link->linked || !ports.borrowed.empty()) {
    link->schedule.fill(executable->plan, slots);
    link->linked = runtime_->backend().link(stream, link->schedule.launches());
  }
  if (checks_) poison(stream, arena_->address(), executable->plan.arena_bytes);
  link->linked->replay();
  ++runtime_->counters().replays;
}

std::vector<Tensor> Lane::enqueue(const ExecutablePtr& executable, std::span<const Data* const> inputs) {
  if (runtime_->is_host()) return run_on_host(executable, inputs);
  const Ports ports = prepare_ports(*executable, inputs);
  const bool shared = std::ranges::any_of(inputs, [](const Data* input) { return is_shared(*input); });
  if (shared) runtime_->stream().follow(kDefaultStream);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_port(ports.inputs[i])) continue;
    std::visit([&](const auto& input) { port(input, ports.inputs[i]).assign(input); }, *inputs[i]);
  }
  if (shared && executable->state_count == 0) runtime_->stream().precede(kDefaultStream);
  std::vector<Tensor> outputs = queue(executable, ports);
  if (shared && executable->state_count > 0) runtime_->stream().precede(kDefaultStream);
  for (Tensor& output : outputs) output = output.clone();
  runtime_->stream().flush();
  return outputs;
}

std::vector<Tensor> Lane::enqueue_apart(const ExecutablePtr& executable, std::span<const Data* const> inputs) {
  const Ports ports = prepare_ports(*executable, inputs);
  std::vector<Tensor> outputs;
  outputs.reserve(ports.outputs.size());
  for (const TensorType& type : executable->plan.outputs) outputs.push_back(Tensor::allocate(*runtime_, type));
  // Work on the runtime's stream may still use the blocks that the outputs have just been given.
  stream_->follow(runtime_->stream().handle());
  behind_ = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_port(ports.inputs[i])) continue;
    if (const auto* tensor = std::get_if<Tensor>(inputs[i])) {
      stream_->copy(ports.inputs[i], tensor->address(), tensor->bytes());
    } else {
      const HostTensor host = std::get<HostTensor>(*inputs[i]).dense();
      stream_->upload(ports.inputs[i], host.data, host.bytes());
    }
  }
  submit(executable, ports, *stream_, own_links_);
  for (size_t i = 0; i < outputs.size(); ++i) stream_->copy(outputs[i].address(), ports.outputs[i], outputs[i].bytes());
  return outputs;
}

std::vector<Tensor> Lane::run_on_state(const ExecutablePtr& executable, std::span<const Address> state) {
  Ports ports = prepare_ports(*executable, {});
  ports.inputs.assign(state.begin(), state.end());
  return queue(executable, ports);
}

std::vector<Tensor> Lane::queue(const ExecutablePtr& executable, const Ports& ports) {
  behind_ = true;
  submit(executable, ports, runtime_->stream(), shared_links_);
  std::vector<Tensor> outputs;
  outputs.reserve(ports.outputs.size());
  for (size_t i = 0; i < ports.outputs.size(); ++i)
    outputs.push_back(port(executable->plan.outputs[i], ports.outputs[i]));
  return outputs;
}

void Lane::reserve_staging(size_t bytes) {
  if (staging_ && staging_->bytes() >= bytes) return;
  if (runtime_->backend().has_unified_memory()) own_links_.clear();
  staging_.reset();
  staging_ = allocate_staging(*runtime_, bytes);
}

// A plan that is new here may have constants that are still on their way.
void Lane::catch_up(const Ports& ports) {
  if (std::exchange(behind_, false) || own_links_.find(ports.key) == nullptr) {
    stream_->follow(runtime_->stream().handle());
  }
}

// The ports are the arrays themselves, or staging memory for those that the device does not take. Results are ordinary
// host memory, so they outlive the runtime, and a forked child has them too.
std::vector<HostTensor> Lane::run_in_place(const ExecutablePtr& executable, std::span<const Data* const> inputs) {
  Ports ports;
  const auto port_for = [&](const HostTensor& array) -> Address {
    const bool suits = array.count() > 0 && is_row_major(array.shape, array.strides) &&
                       reinterpret_cast<uintptr_t>(array.data) % kInputAlignment == 0;
    auto buffer = suits ? runtime_->backend().borrow(array.data, array.bytes()) : nullptr;
    return buffer ? Address{ports.borrowed.emplace_back(std::move(buffer)).get()} : ports.add(array);
  };
  std::vector<HostTensor> outputs;
  for (const Data* input : inputs) ports.inputs.push_back(port_for(std::get<HostTensor>(*input)));
  for (const TensorType& type : executable->plan.outputs) {
    ports.outputs.push_back(port_for(outputs.emplace_back(allocate_result(type))));
  }
  reserve(arena_, executable->plan.arena_bytes, *executable);
  reserve_staging(ports.bytes);
  add_to_key(ports.key, executable.get(), ports.borrowed.empty());
  place(ports, *staging_);
  catch_up(ports);

  for (size_t i = 0; i < inputs.size(); ++i) {
    const Address port = ports.inputs[i];
    if (port.buffer == staging_.get()) copy_on_host(*runtime_, port.as<std::byte>(), std::get<HostTensor>(*inputs[i]));
  }
  try {
    submit(executable, ports, *stream_, own_links_);
  } catch (...) {
    stream_->record()->wait();  // The steps so far may write to the results, which are about to be freed.
    throw;
  }
  runtime_->wait(*stream_);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Address port = ports.outputs[i];
    if (port.buffer != staging_.get()) continue;
    copy_on_host(*runtime_, outputs[i].data, {outputs[i], outputs[i].strides, port.as<std::byte>(), nullptr});
  }
  return outputs;
}

std::vector<HostTensor> Lane::round_trip(const ExecutablePtr& executable, std::span<const Data* const> inputs,
                                         bool staged) {
  if (runtime_->backend().has_unified_memory()) return run_in_place(executable, inputs);
  const Ports ports = prepare_ports(*executable, inputs);
  // The staging memory mirrors the ports, from this offset on.
  const size_t mirrored = staged ? ports.input_bytes / kAlignment * kAlignment : 0;
  reserve_staging(ports.bytes - mirrored);
  const auto mirror = [&](Address port) { return staging_->data() + (port.offset - mirrored); };
  catch_up(ports);

  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& input = std::get<HostTensor>(*inputs[i]);
    if (!staged) {
      copy_on_host(*runtime_, mirror(ports.inputs[i]), input);
    } else if (input.count() > 0) {
      stream_->upload(ports.inputs[i], input.data, input.bytes());
    }
  }
  if (!staged && ports.input_bytes > 0) {
    stream_->upload(ports_->address(), staging_->data(), ports.input_bytes);
  }
  submit(executable, ports, *stream_, own_links_);
  if (ports.bytes > ports.input_bytes) {
    const Address start = ports.outputs.front();
    stream_->download(mirror(start), start, ports.bytes - start.offset);
  }
  runtime_->wait(*stream_);

  std::vector<HostTensor> outputs;
  outputs.reserve(ports.outputs.size());
  for (size_t i = 0; i < ports.outputs.size(); ++i) {
    const TensorType& type = executable->plan.outputs[i];
    copy_on_host(*runtime_, outputs.emplace_back(HostTensor::allocate(type)).data,
                 {type, row_major(type.shape), mirror(ports.outputs[i]), nullptr});
  }
  return outputs;
}

LanePool::LanePool(std::shared_ptr<Runtime> runtime, const SessionOptions& options)
    : runtime_(std::move(runtime)), checks_(options.checks), limit_(most_lanes(*runtime_, options)) {
  idle_.reserve(limit_);
}

std::shared_ptr<LanePool> LanePool::make(const std::shared_ptr<Runtime>& runtime, const SessionOptions& options) {
  auto pool = std::make_shared<LanePool>(runtime, options);
  runtime->allocator().add_reclaimable(pool);
  return pool;
}

LanePool::Loan LanePool::borrow(Cancellation cancellation, Watcher* watcher) {
  std::unique_lock lock(mutex_);
  cancellation.wait(returned_, lock, [&] { return !idle_.empty() || lanes_.size() < limit_; });
  if (idle_.empty()) idle_.push_back(lanes_.emplace_back(std::make_unique<Lane>(runtime_, checks_)).get());
  Loan loan(idle_.back(), {this});
  loan->cancellation_ = cancellation;
  loan->watcher_ = watcher;
  idle_.pop_back();
  return loan;
}

void LanePool::give_way(size_t) {
  const std::scoped_lock lock(mutex_);
  for (Lane* lane : idle_) lane->release_memory();
}

void LanePool::Return::operator()(Lane* lane) const {
  const std::scoped_lock lock(pool->mutex_);
  pool->idle_.push_back(lane);
  pool->returned_.notify_one();
}

}  // namespace hotgraph::detail
