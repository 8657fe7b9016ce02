#include "plan/ring.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace hotgraph {
namespace {

/// The reads of each step, with one entry for each parcel.
std::vector<std::vector<ParcelRead>> by_step(std::span<const ParcelRead> reads) {
  std::vector<std::vector<ParcelRead>> steps;
  for (const ParcelRead& read : reads) {
    if (steps.empty() || steps.back().front().step != read.step) steps.emplace_back();
    std::vector<ParcelRead>& step = steps.back();
    if (std::ranges::find(step, read.parcel, &ParcelRead::parcel) == step.end()) step.push_back(read);
  }
  return steps;
}

size_t total_bytes(std::span<const ParcelRead> reads) {
  size_t bytes = 0;
  for (const ParcelRead& read : reads) bytes += read.bytes;
  return bytes;
}

/// What lies where, as the steps go by.
class Ring {
 public:
  explicit Ring(size_t bytes) : bytes_(bytes) {}

  /// Brings in the parcels of one step.
  void serve(std::span<const ParcelRead> step, std::vector<Fetch>& fetches) {
    std::vector<ParcelRead> missing;
    std::ranges::copy_if(step, std::back_inserter(missing), [&](const auto& read) { return !holds(read); });
    // Making room may overwrite a parcel that the step would have found in place.
    if (!missing.empty()) vacate(total_bytes(missing));
    const auto is_held = [&](const ParcelRead& read) { return holds(read); };
    if (std::ranges::count_if(step, is_held) + missing.size() < step.size()) {
      missing.assign(step.begin(), step.end());
      vacate(total_bytes(missing));
    }
    for (const ParcelRead& read : missing) {
      fetches.push_back({read, head_, steps_before_});
      offsets_[read.parcel] = head_;
      head_ += read.bytes;
    }
    for (const ParcelRead& read : step) last_reads_[offset(read)] = read;
  }

  size_t offset(const ParcelRead& read) const { return offsets_.at(read.parcel); }

 private:
  bool holds(const ParcelRead& read) const { return offsets_.contains(read.parcel); }

  void vacate(size_t bytes) {
    if (head_ + bytes > bytes_) head_ = 0;
    auto entry = last_reads_.lower_bound(head_);
    for (; entry != last_reads_.end() && entry->first < head_ + bytes; entry = last_reads_.erase(entry)) {
      const auto& [place, read] = *entry;
      steps_before_ = std::max(steps_before_, read.step + 1);
      if (holds(read) && offset(read) == place) offsets_.erase(read.parcel);
    }
  }

  size_t bytes_;
  size_t head_ = 0;  ///< Never inside a parcel.
  size_t steps_before_ = 0;
  std::map<size_t, ParcelRead> last_reads_;     ///< By offset.
  std::unordered_map<size_t, size_t> offsets_;  ///< By parcel, of its latest copy.
};

}  // namespace

size_t least_ring_bytes(std::span<const ParcelRead> reads) {
  size_t bytes = 0;
  for (const auto& step : by_step(reads)) bytes = std::max(bytes, total_bytes(step));
  return bytes;
}

RingSchedule schedule_ring(std::span<const ParcelRead> reads, size_t ring_bytes) {
  RingSchedule schedule;
  Ring ring(ring_bytes);
  auto read = reads.begin();
  for (const auto& step : by_step(reads)) {
    ring.serve(step, schedule.fetches);
    for (; read != reads.end() && read->step == step.front().step; ++read) {
      schedule.offsets.push_back(ring.offset(*read));
    }
  }
  return schedule;
}

}  // namespace hotgraph
