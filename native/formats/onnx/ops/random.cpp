#include "formats/onnx/operator.h"

namespace hotgraph::onnx {

std::span<const Operator> random_operators() { return {}; }

}  // namespace hotgraph::onnx
