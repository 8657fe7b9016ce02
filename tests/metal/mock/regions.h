#pragma once

#include <cstdint>
#include <optional>

namespace emulator {

/// A stretch of the process's memory with one source and one protection.
struct Region {
  uint64_t start = 0, end = 0;
};

/// The one that holds the address, or else the next.
std::optional<Region> region_from(uint64_t address);

}  // namespace emulator
