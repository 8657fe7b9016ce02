#pragma once

#include <memory>
#include <string>

#include "device/backend.h"

namespace hotgraph::cuda {

std::unique_ptr<Backend> make_backend(int index, std::string description, const BackendOptions& options);

}  // namespace hotgraph::cuda
