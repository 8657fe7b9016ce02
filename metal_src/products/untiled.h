#pragma once

#include <algorithm>
#include <cstdint>

#include "host/kernel.h"
#include "products/product.h"

namespace hotgraph::metal {

/// A guess at how much longer a product takes where threads share nothing, and the cache bounds them.
inline constexpr double kUntiledSlowness = 8;

/// The dispatches of a product in which each thread makes whole items. The kernel's first buffer is the `Args`, whose
/// `first` and `end` are the items of one dispatch.
template <class Args>
class UntiledProduct {
 public:
  UntiledProduct(const Pipeline& pipeline, const Args& whole, const ProductSizes& sizes)
      : pipeline_(&pipeline),
        whole_(whole),
        items_per_dispatch_(units_per_dispatch(whole.end, kUntiledSlowness * sizes.operations())) {}

  template <class... Parts>
  void encode(Encoder& encoder, const Parts&... parts) const {
    for (Args piece = whole_; piece.first < whole_.end; piece.first = piece.end) {
      piece.end = std::min(piece.first + items_per_dispatch_, whole_.end);
      encoder.dispatch(*pipeline_, flat_grid(*pipeline_, piece.end - piece.first), piece, parts...);
    }
  }

 private:
  const Pipeline* pipeline_;
  Args whole_;
  int64_t items_per_dispatch_;
};

/// Has the command buffers of a kernel from accept() cut as early as an untiled product needs.
inline Selection untiled(Selection selection) {
  static_cast<MetalKernel&>(*selection.kernel).slowness = kUntiledSlowness;
  return selection;
}

}  // namespace hotgraph::metal
