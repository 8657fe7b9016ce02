#pragma once

#include "trace/source.h"

namespace hotgraph::trace {

std::shared_ptr<detail::Function> make_function(std::shared_ptr<Commons> commons, std::string_view name,
                                                const SessionOptions& options);

}  // namespace hotgraph::trace
