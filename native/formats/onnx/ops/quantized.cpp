#include "formats/onnx/operator.h"

namespace hotgraph::onnx {

std::span<const Operator> quantized_operators() { return {}; }

}  // namespace hotgraph::onnx
