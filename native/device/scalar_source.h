#pragma once

#include <string>
#include <string_view>

#include "ir/scalar.h"

// The scalar ops as source code for a GPU.

namespace hotgraph {

/// The types and functions that expressions use. They follow a MapDialect's prelude.
std::string_view scalar_functions();

/// The type that holds a value while it is computed.
std::string_view value_type(DType dtype);
/// The variable that holds an instruction's result.
std::string value_name(size_t instruction);

/// Any instruction but Input and Literal, still to be converted to its value_type().
std::string expression(const ScalarProgram& program, const Instruction& instruction);

}  // namespace hotgraph
