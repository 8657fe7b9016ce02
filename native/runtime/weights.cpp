#include "runtime/weights.h"

#include "base/text.h"
#include "ir/constant.h"
#include "runtime/streamer.h"

namespace hotgraph::detail {
namespace {

size_t weight_bytes(const Plan& plan) {
  size_t bytes = 0;
  for (const ConstantUse& use : plan.constants) bytes += use.constant->is_weight() ? use.bytes() : 0;
  return bytes;
}

std::shared_ptr<Block> filled(Runtime& runtime, size_t bytes, Use use, const std::function<void(std::byte*)>& write) {
  std::shared_ptr<Block> block = runtime.allocate(bytes, use);
  if (runtime.is_host()) {
    write(block->address().as<std::byte>());
  } else {
    const std::unique_ptr<Buffer> staging = runtime.host()->allocate(block->bytes(), Memory::Device);
    write(staging->data());
    runtime.stream().upload(block->address(), staging->data(), bytes);
  }
  return block;
}

void add_literals(Runtime& runtime, std::span<const ConstantUse> constants, ResidentConstants& resident) {
  std::vector<size_t> literals;
  size_t bytes = 0;
  for (size_t i = 0; i < constants.size(); ++i) {
    if (constants[i].constant->is_weight()) continue;
    literals.push_back(i);
    resident.addresses[i].offset = bytes;
    bytes += round_up(constants[i].bytes(), kAlignment);
  }
  if (literals.empty()) return;

  const auto& block = resident.blocks.emplace_back(filled(runtime, bytes, Use::Tensor, [&](std::byte* memory) {
    for (const size_t i : literals) constants[i].write(memory + resident.addresses[i].offset);
  }));
  for (const size_t i : literals) resident.addresses[i] = block->address(resident.addresses[i].offset);
}

}  // namespace

void suggest_streaming(const OutOfMemoryError& error, const Plan& plan) {
  const size_t bytes = weight_bytes(plan);
  if (bytes == 0) throw error;
  fail<OutOfMemoryError>(error.what(), ". The model reads ", bytes,
                         " bytes of weights, which stream_weights=True would keep in host memory");
}

ResidentConstants WeightStore::make_resident(const Plan& plan, const Progress& progress, WeightStreamer* streamer) {
  ResidentConstants resident{std::vector<Address>(plan.constants.size()), {}};
  if (streamer != nullptr) resident.streamed = streamer->admit(plan, progress);
  const size_t total = weight_bytes(plan);
  size_t done = 0;
  for (size_t i = 0; i < plan.constants.size(); ++i) {
    const ConstantUse& use = plan.constants[i];
    if (!use.constant->is_weight() || (streamer != nullptr && can_stream(use))) continue;
    try {
      const std::scoped_lock lock(mutex_);
      std::shared_ptr<Block>& block = blocks_[form_of(use)];
      if (!block) {
        block = filled(*runtime_, use.bytes(), Use::Weight, [&](std::byte* memory) { use.write(memory); });
        ++runtime_->counters().weights_packed;
      }
      resident.addresses[i] = resident.blocks.emplace_back(block)->address();
    } catch (const OutOfMemoryError& error) {
      if (streamer != nullptr) throw;
      suggest_streaming(error, plan);
    }
    if (progress && streamer == nullptr) progress(done += use.bytes(), total);
  }
  add_literals(*runtime_, plan.constants, resident);
  return resident;
}

void WeightStore::forget(std::span<const ConstantPtr> weights) {
  decltype(blocks_) forgotten;  // Outlives the lock, since freeing waits for the device.
  const std::scoped_lock lock(mutex_);
  for (const ConstantPtr& weight : weights) {
    auto form = blocks_.lower_bound({weight, DType{}, {}});
    while (form != blocks_.end() && std::get<ConstantPtr>(form->first) == weight)
      forgotten.insert(blocks_.extract(form++));
  }
}

}  // namespace hotgraph::detail
