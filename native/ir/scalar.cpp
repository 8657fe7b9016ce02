#include "ir/scalar.h"

namespace hotgraph {

const ScalarOpInfo& info_of(ScalarOp op) {
  using Takes = ScalarOpInfo::Takes;
  using Gives = ScalarOpInfo::Gives;
  static constexpr auto kRows = std::to_array<ScalarOpInfo>({{"input", 0, Takes::Any, Gives::Same},
                                                             {"literal", 0, Takes::Any, Gives::Same},
                                                             {"cast", 1, Takes::Any, Gives::Same},
#define X(op, name, arity, takes, gives) {name, arity, Takes::takes, Gives::gives},
                                                             HOTGRAPH_SCALAR_OPS(X)
#undef X
  });
  return kRows.at(static_cast<size_t>(op));
}

}  // namespace hotgraph
