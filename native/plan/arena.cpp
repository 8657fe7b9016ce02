// The best placement is NP-hard. Placing blocks one by one, each in the tightest gap among those that it meets, nearly
// always reaches the lower bound in one of a few orders, so they are tried until one is within 2% of it.
// That takes time for each pair of blocks that meet, so a plan that keeps very many alive is placed by a sweep instead.

#include "plan/arena.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

namespace hotgraph {
namespace {

/// How many steps a block may live on average before the sweep takes over.
constexpr size_t kCrowded = 48;

/// The gaps in a heap that grows as it must.
class Heap {
 public:
  /// Takes the tightest gap, or else goes on top.
  size_t take(size_t bytes) {
    const auto tightest = by_size_.lower_bound({bytes, 0});
    if (tightest == by_size_.end()) return std::exchange(top_, top_ + bytes);
    const auto [size, offset] = *tightest;
    remove_gap(by_offset_.find(offset));
    if (size > bytes) add_gap(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    size_t end = offset + bytes;
    if (const auto above = by_offset_.find(end); above != by_offset_.end()) end += remove_gap(above);
    if (auto below = by_offset_.lower_bound(offset); below != by_offset_.begin()) {
      --below;
      if (below->first + below->second == offset) offset -= remove_gap(below);
    }
    if (end == top_) {
      top_ = offset;
    } else {
      add_gap(offset, end - offset);
    }
  }

 private:
  void add_gap(size_t offset, size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  size_t remove_gap(std::map<size_t, size_t>::iterator gap) {
    const size_t bytes = gap->second;
    by_size_.erase({bytes, gap->first});
    by_offset_.erase(gap);
    return bytes;
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t top_ = 0;
};

/// Allocates and frees as the steps go by, forwards or backwards.
ArenaLayout place_by_sweep(std::span<const Lifetime> blocks, bool backwards) {
  std::vector<std::tuple<int, bool, size_t>> events;  // The time, whether the block ends, and which.
  for (size_t i = 0; i < blocks.size(); ++i) {
    events.emplace_back(backwards ? -blocks[i].last : blocks[i].first, false, i);
    events.emplace_back(backwards ? -blocks[i].first : blocks[i].last, true, i);
  }
  std::ranges::stable_sort(events);
  ArenaLayout layout{std::vector<size_t>(blocks.size())};
  Heap heap;
  for (const auto& [time, ends, i] : events) {
    if (ends) {
      heap.give_back(layout.offsets[i], blocks[i].bytes);
    } else {
      layout.offsets[i] = heap.take(blocks[i].bytes);
      layout.bytes = std::max(layout.bytes, layout.offsets[i] + blocks[i].bytes);
    }
  }
  return layout;
}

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
  std::vector<size_t> live(static_cast<size_t>(std::ranges::max(blocks, {}, &Lifetime::last).last) + 2);
  size_t steps_alive = 0;
  for (const Lifetime& block : blocks) {
    live[block.first] += block.bytes;
    live[block.last + 1] -= block.bytes;
    steps_alive += block.last - block.first + 1;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const size_t peak = std::ranges::max(live);
  ArenaLayout best{{}, SIZE_MAX, peak};
  const auto is_tight = [&] { return best.bytes <= peak + peak / 50; };
  const auto consider = [&](ArenaLayout layout) {
    if (layout.bytes < best.bytes) best = {std::move(layout.offsets), layout.bytes, peak};
  };
  if (steps_alive > kCrowded * blocks.size()) {
    consider(place_by_sweep(blocks, false));
    if (!is_tight()) consider(place_by_sweep(blocks, true));
    return best;
  }

  std::vector<size_t> crowding;
  crowding.reserve(blocks.size());
  for (const Lifetime& block : blocks) {
    crowding.push_back(*std::max_element(live.begin() + block.first, live.begin() + block.last + 1));
  }

  std::vector<size_t> order(blocks.size());
  const auto attempt = [&](auto priority) {
    for (const size_t ceiling : {size_t{0}, peak}) {
      if (is_tight()) return;
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::ranges::greater{}, priority);
      consider(place_in_order(blocks, order, live.size(), ceiling));
    }
  };
  attempt([&](size_t i) { return blocks[i].bytes; });
  attempt([&](size_t i) { return std::tuple(crowding[i], blocks[i].last - blocks[i].first); });
  attempt([&](size_t i) { return -blocks[i].first; });
  return best;
}

}  // namespace hotgraph
