#pragma once

#include <string>
#include <string_view>

#include "device/kernel.h"

// Source code for a Map on a GPU. It depends only on the program's ops and on types. Sizes, strides and literals are
// arguments (device/map_arguments.h), so a new shape compiles nothing, unless it is the first to need 64-bit indices.

namespace hotgraph {

/// The little that differs between the C++ dialects of GPUs.
struct MapDialect {
  /// Defines the macros FUNCTION, DEVICE_MEMORY, ARGUMENT_MEMORY, UNROLL and NO_UNROLL, the types int64 and uint64, and
  /// high_half(), <float type>_from_bits(), and from_ and to_ for float16 and bfloat16. C's maths must be there too.
  std::string_view prelude;
  /// The kernel. It calls run(arguments, operands, locate(arguments, its thread's number)).
  std::string_view entry;
};

std::string map_source(const Problem& problem, const MapDialect& dialect);

/// How many elements one thread computes.
int map_width(const Problem& problem);

}  // namespace hotgraph
