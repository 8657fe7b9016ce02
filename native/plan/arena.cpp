// The best placement is NP-hard. Placing blocks one by one, each in the tightest gap among those that it meets, nearly
// always reaches the lower bound in one of a few orders, so they are tried until one is within 2% of it.

#include "plan/arena.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <tuple>

namespace hotgraph {
namespace {

/// A block that finds no gap goes on top of the others: right under `ceiling` if it fits there, which leaves the
/// largest gap below it.
ArenaLayout place_in_order(std::span<const Lifetime> blocks, const std::vector<size_t>& order, size_t steps,
                           size_t ceiling) {
  ArenaLayout layout{std::vector<size_t>(blocks.size())};
  std::vector<std::vector<size_t>> live_at(steps);
  std::vector<std::vector<size_t>> starting_at(steps);
  std::vector<std::pair<size_t, size_t>> taken;
  for (const size_t i : order) {
    const Lifetime& block = blocks[i];
    taken.clear();
    for (int step = block.first; step <= block.last; ++step) {
      for (const size_t other : step == block.first ? live_at[step] : starting_at[step]) {
        taken.emplace_back(layout.offsets[other], layout.offsets[other] + blocks[other].bytes);
      }
      live_at[step].push_back(i);
    }
    starting_at[block.first].push_back(i);
    std::ranges::sort(taken);

    size_t free_from = 0;
    size_t best_gap = SIZE_MAX;
    for (const auto& [begin, end] : taken) {
      if (begin >= free_from + block.bytes && begin - free_from < best_gap) {
        best_gap = begin - free_from;
        layout.offsets[i] = free_from;
      }
      free_from = std::max(free_from, end);
    }
    if (best_gap == SIZE_MAX) {
      layout.offsets[i] = free_from > 0 && free_from + block.bytes <= ceiling ? ceiling - block.bytes : free_from;
    }
    layout.bytes = std::max(layout.bytes, layout.offsets[i] + block.bytes);
  }
  return layout;
}

}  // namespace

ArenaLayout place_in_arena(std::span<const Lifetime> blocks) {
  if (blocks.empty()) return {};
  std::vector<size_t> live(static_cast<size_t>(std::ranges::max(blocks, {}, &Lifetime::last).last) + 1);
  for (const Lifetime& block : blocks) {
    for (int step = block.first; step <= block.last; ++step) live[step] += block.bytes;
  }
  const size_t peak = std::ranges::max(live);
  std::vector<size_t> crowding;
  crowding.reserve(blocks.size());
  for (const Lifetime& block : blocks) {
    crowding.push_back(*std::max_element(live.begin() + block.first, live.begin() + block.last + 1));
  }

  ArenaLayout best{{}, SIZE_MAX, peak};
  std::vector<size_t> order(blocks.size());
  const auto attempt = [&](auto priority) {
    for (const size_t ceiling : {size_t{0}, peak}) {
      if (best.bytes <= peak + peak / 50) return;
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::ranges::greater{}, priority);
      ArenaLayout layout = place_in_order(blocks, order, live.size(), ceiling);
      if (layout.bytes < best.bytes) best = {std::move(layout.offsets), layout.bytes, peak};
    }
  };
  attempt([&](size_t i) { return blocks[i].bytes; });
  attempt([&](size_t i) { return std::tuple(crowding[i], blocks[i].last - blocks[i].first); });
  attempt([&](size_t i) { return -blocks[i].first; });
  return best;
}

}  // namespace hotgraph
