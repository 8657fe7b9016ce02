#pragma once

#include <map>
#include <string>

#include "base/text.h"

namespace hotgraph::onnx {

/// Gathers everything that a model needs and hotgraph lacks, so that one error can name it all.
class Shortfalls {
 public:
  void add(const std::string& what, std::string where) {
    Uses& uses = uses_[what];
    if (uses.count++ == 0) uses.first = std::move(where);
  }

  void throw_if_any() const {
    if (uses_.empty()) return;
    std::string message = "the model needs what hotgraph does not support:";
    for (const auto& [what, uses] : uses_) {
      message +=
          cat("\n  ", what, ": ", uses.count, uses.count == 1 ? " use, " : " uses, the first ", "at ", uses.first);
    }
    throw UnsupportedError(message);
  }

 private:
  struct Uses {
    int count = 0;
    std::string first;
  };
  std::map<std::string, Uses> uses_;
};

}  // namespace hotgraph::onnx
