#include "runtime/weights.h"

#include "ir/constant.h"

namespace hotgraph::detail {

ResidentConstants WeightStore::make_resident(std::span<const ConstantUse> constants, const Progress& progress) {
  ResidentConstants resident{std::vector<Address>(constants.size()), {}};
  std::vector<size_t> literals;
  size_t literal_bytes = 0;
  size_t done = 0;
  size_t total = 0;
  for (const ConstantUse& use : constants) total += use.constant->is_weight() ? use.bytes() : 0;
  for (size_t i = 0; i < constants.size(); ++i) {
    if (constants[i].constant->is_weight()) {
      resident.addresses[i] = resident.blocks.emplace_back(weight(constants[i]))->address();
      done += constants[i].bytes();
      if (progress) progress(done, total);
    } else {
      literals.push_back(i);
      resident.addresses[i].offset = literal_bytes;
      literal_bytes += round_up(constants[i].bytes(), kAlignment);
    }
  }
  if (literals.empty()) return resident;

  const auto& block = resident.blocks.emplace_back(filled(literal_bytes, Use::Tensor, [&](std::byte* memory) {
    for (const size_t i : literals) constants[i].write(memory + resident.addresses[i].offset);
  }));
  for (const size_t i : literals) resident.addresses[i] = block->address(resident.addresses[i].offset);
  return resident;
}

std::shared_ptr<Block> WeightStore::weight(const ConstantUse& use) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Block>& block = blocks_[{use.constant, use.dtype, use.packing != nullptr ? use.packing->name : ""}];
  if (block) return block;
  block = filled(use.bytes(), Use::Weight, [&](std::byte* memory) { use.write(memory); });
  ++runtime_->counters().weights_packed;
  return block;
}

std::shared_ptr<Block> WeightStore::filled(size_t bytes, Use use, const std::function<void(std::byte*)>& write) {
  std::shared_ptr<Block> block = runtime_->allocate(bytes, use);
  if (runtime_->is_host()) {
    write(block->address().as<std::byte>());
  } else {
    const std::unique_ptr<Buffer> staging = runtime_->host()->allocate(block->bytes(), Memory::Device);
    write(staging->data());
    runtime_->stream().upload(block->address(), staging->data(), bytes);
  }
  return block;
}

}  // namespace hotgraph::detail
