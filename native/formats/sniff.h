#pragma once

#include <string_view>

namespace hotgraph {

/// What a file is, if its first bytes show it to be something that people pass in place of an ONNX model, such as
/// "a Git LFS pointer, ...". Otherwise empty.
std::string_view sniff(std::string_view bytes);

}  // namespace hotgraph
