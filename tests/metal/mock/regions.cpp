#include "mock/regions.h"

#include <mach/mach_vm.h>

#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <string>

namespace emulator {

// Linux also cuts a mapping where its advice changes, as NumPy's does for large arrays. Those parts are joined.
std::optional<Region> region_from(uint64_t address) {
  std::ifstream mappings("/proc/self/maps");
  Region region;
  std::string region_kind;
  for (std::string line; std::getline(mappings, line);) {
    Region part;
    char protection[5] = {};
    uint64_t file = 0;
    std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %4s %*s %*s %" SCNu64, &part.start, &part.end, protection,
                &file);
    const std::string kind = protection + std::to_string(file);
    if (part.start <= region.end && kind == region_kind) {
      region.end = part.end;
    } else if (region.end > address) {
      break;
    } else {
      region = part;
      region_kind = kind;
    }
  }
  return region.end > address ? std::optional(region) : std::nullopt;
}

}  // namespace emulator

kern_return_t mach_vm_region(mach_port_t task, mach_vm_address_t* address, mach_vm_size_t* size,
                             vm_region_flavor_t flavor, vm_region_info_t /*info*/, mach_msg_type_number_t* count,
                             mach_port_t* /*object_name*/) {
  if (task != mach_task_self() || flavor != VM_REGION_BASIC_INFO_64 || *count < VM_REGION_BASIC_INFO_COUNT_64) {
    return KERN_INVALID_ARGUMENT;
  }
  const std::optional<emulator::Region> region = emulator::region_from(*address);
  if (!region) return KERN_INVALID_ADDRESS;
  *address = region->start;
  *size = region->end - region->start;
  return KERN_SUCCESS;
}
