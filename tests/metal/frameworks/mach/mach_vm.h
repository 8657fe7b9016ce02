// The part of Apple's <mach/mach_vm.h> that the Metal back end uses.

#pragma once

#include <mach/mach.h>

/// Finds the region that holds the address, or else the next one.
extern "C" [[gnu::visibility("default")]] kern_return_t mach_vm_region(mach_port_t task, mach_vm_address_t* address,
                                                                       mach_vm_size_t* size, vm_region_flavor_t flavor,
                                                                       vm_region_info_t info,
                                                                       mach_msg_type_number_t* count,
                                                                       mach_port_t* object_name);
