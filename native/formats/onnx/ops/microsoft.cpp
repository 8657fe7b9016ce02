#include "formats/onnx/operator.h"

namespace hotgraph::onnx {

std::span<const Operator> microsoft_operators() { return {}; }

}  // namespace hotgraph::onnx
