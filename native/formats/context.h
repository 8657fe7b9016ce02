#pragma once

#include <string>

#include "base/text.h"

namespace hotgraph {

/// Who is at fault when shapes or types do not fit: the caller only where the inputs have a say in them.
enum class Blame : uint8_t { Model, Inputs };

/// Throws the Error being handled again, with `context` before its message.
[[noreturn]] inline void rethrow_in(const std::string& context, Blame blame) {
  try {
    throw;
  } catch (const InputError& error) {
    if (blame == Blame::Inputs) fail<InputError>(context, ": ", error.what());
    fail<ModelError>(context, ": ", error.what());
  } catch (const ModelError& error) {
    fail<ModelError>(context, ": ", error.what());
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>(context, ": ", error.what());
  }
}

}  // namespace hotgraph
