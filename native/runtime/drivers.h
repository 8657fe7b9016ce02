#pragma once

#include <memory>
#include <string_view>

#include "device/backend.h"
#include "hotgraph/runtime.h"

namespace hotgraph::detail {

/// Opens a device by the name that choose_device() gave.
std::unique_ptr<Backend> open_backend(std::string_view device, const RuntimeOptions& options);

}  // namespace hotgraph::detail
