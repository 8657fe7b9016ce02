#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace hotgraph {

/// A step's use of a parcel: some weights that lie together in host memory, and are fetched as one.
struct ParcelRead {
  size_t step = 0;
  size_t parcel = 0;
  size_t bytes = 0;  ///< Of the whole parcel.
};

struct Fetch {
  ParcelRead first_read;  ///< That step must wait for it.
  size_t offset = 0;
  size_t steps_before = 0;  ///< It overwrites what these first steps of the plan may read.
};

struct RingSchedule {
  std::vector<Fetch> fetches;   ///< Both `first_read.step` and `steps_before` ascend.
  std::vector<size_t> offsets;  ///< For each read, where its parcel lies in the ring by then.
};

/// The smallest ring that can serve these reads, which are in the order of their steps.
size_t least_ring_bytes(std::span<const ParcelRead> reads);

/// Fetches each parcel as early as the ring has room, and again only if it was overwritten before a later read.
RingSchedule schedule_ring(std::span<const ParcelRead> reads, size_t ring_bytes);

}  // namespace hotgraph
