#include "runtime/weights.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "ir/constant.h"
#include "runtime/conveyor.h"
#include "runtime/streamer.h"
#include "runtime/tasks.h"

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

std::vector<Preparation*> preparations_of(const Plan& plan) {
  std::vector<Preparation*> distinct;
  std::unordered_set<Preparation*> seen{nullptr};
  for (const Step& step : plan.steps) {
    if (seen.insert(step.kernel->preparation.get()).second) distinct.push_back(step.kernel->preparation.get());
  }
  return distinct;
}

/// Gives each weight a block. Progress counts only these.
std::vector<std::shared_ptr<Block>> load(Runtime& runtime, std::span<const ConstantUse* const> weights, int threads,
                                         const Progress& progress) {
  size_t done = 0, total = 0;
  for (const ConstantUse* use : weights) total += use->bytes();
  const auto advance = [&](size_t bytes) {
    if (progress) progress(done += bytes, total);
  };
  std::vector<std::shared_ptr<Block>> blocks;
  if (!runtime.is_host() && total >= kLeastConveyedBytes) {
    const auto place = [&](size_t weight) {
      return blocks.emplace_back(runtime.allocate(weights[weight]->bytes(), Use::Weight))->address();
    };
    convey(runtime, weights, threads, place, advance);
    return blocks;
  }
  for (const ConstantUse* use : weights) {
    blocks.push_back(filled(runtime, use->bytes(), Use::Weight, [&](std::byte* memory) { use->write(memory); }));
    advance(use->bytes());
  }
  return blocks;
}

}  // namespace

void suggest_streaming(const OutOfMemoryError& error, const Plan& plan) {
  const size_t bytes = weight_bytes(plan);
  if (bytes == 0) throw error;
  fail<OutOfMemoryError>(error.what(), ". The model reads ", bytes,
                         " bytes of weights, which stream_weights=True would keep in host memory");
}

ResidentConstants WeightStore::make_resident(const Plan& plan, const Progress& progress, WeightStreamer* streamer) {
  // Kernels are compiled while the weights travel.
  const std::vector<Preparation*> preparations = preparations_of(plan);
  const int preparers = std::min(static_cast<int>(preparations.size()), runtime_->threads() / 2);
  Tasks preparing(preparations.size(), preparers, [&](size_t i) { preparations[i]->finish(); });
  preparing.allow(preparations.size());

  ResidentConstants resident{std::vector<Address>(plan.constants.size()), {}};
  if (streamer != nullptr) resident.streamed = streamer->admit(plan, progress);
  const auto give = [&](size_t constant, const std::shared_ptr<Block>& block) {
    resident.addresses[constant] = resident.blocks.emplace_back(block)->address();
  };
  try {
    const std::scoped_lock lock(mutex_);
    std::vector<const ConstantUse*> missing;
    std::map<WeightForm, std::vector<size_t>> readers;
    for (size_t i = 0; i < plan.constants.size(); ++i) {
      const ConstantUse& use = plan.constants[i];
      if (!use.constant->is_weight() || (streamer != nullptr && can_stream(use))) continue;
      if (const auto found = blocks_.find(form_of(use)); found != blocks_.end()) {
        give(i, found->second);
      } else {
        std::vector<size_t>& waiting = readers[form_of(use)];
        if (waiting.empty()) missing.push_back(&use);
        waiting.push_back(i);
      }
    }
    const auto loaded = load(*runtime_, missing, runtime_->threads() - preparers, streamer ? Progress() : progress);
    runtime_->counters().weights_packed += missing.size();
    for (size_t i = 0; i < missing.size(); ++i) {
      const WeightForm form = form_of(*missing[i]);
      blocks_.emplace(form, loaded[i]);
      for (const size_t constant : readers[form]) give(constant, loaded[i]);
    }
  } catch (const OutOfMemoryError& error) {
    if (streamer != nullptr) throw;
    suggest_streaming(error, plan);
  }
  add_literals(*runtime_, plan.constants, resident);
  for (size_t i = 0; i < preparations.size(); ++i) preparing.collect(i);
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
