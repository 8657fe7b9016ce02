// The part of Apple's <mach/mach.h> that the Metal back end uses.

#pragma once

#include <stdint.h>

typedef int kern_return_t;
typedef unsigned mach_port_t;
typedef unsigned mach_msg_type_number_t;
typedef uint64_t mach_vm_address_t;
typedef uint64_t mach_vm_size_t;
typedef int vm_region_flavor_t;
typedef int* vm_region_info_t;

typedef struct {
  int fields[9];
} vm_region_basic_info_data_64_t;

#define KERN_SUCCESS 0
#define KERN_INVALID_ADDRESS 1
#define KERN_INVALID_ARGUMENT 4
#define MACH_PORT_NULL 0
#define VM_REGION_BASIC_INFO_64 9
#define VM_REGION_BASIC_INFO_COUNT_64 (sizeof(vm_region_basic_info_data_64_t) / sizeof(int))

inline mach_port_t mach_task_self() { return 1; }
