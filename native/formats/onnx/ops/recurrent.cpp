#include "formats/onnx/operator.h"

namespace hotgraph::onnx {

std::span<const Operator> recurrent_operators() { return {}; }

}  // namespace hotgraph::onnx
