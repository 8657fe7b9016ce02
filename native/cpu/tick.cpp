// Tick: one atomic addition, since lanes run side by side.

#include "cpu/kernels.h"

namespace hotgraph::cpu {

Selection select(Context, const Problem&, const op::Tick&) {
  return kernel_of("tick", [](Stream&, const Arguments& arguments) {
    *arguments.result.as<uint64_t>() = __atomic_fetch_add(arguments.inputs[0].as<uint64_t>(), 1, __ATOMIC_RELAXED);
  });
}

}  // namespace hotgraph::cpu
