#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace hotgraph {

inline constexpr size_t kHugePage = size_t{2} << 20;

/// Asks for the whole huge pages within this memory, which spares most page faults and TLB misses.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  if (std::align(kHugePage, kHugePage, data, bytes)) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace hotgraph
