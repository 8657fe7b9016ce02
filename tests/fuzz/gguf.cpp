#include "formats/gguf.h"

#include "checkpoints.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace hotgraph::fuzz;
  static const TemporaryFolder kFolder;
  const auto path = kFolder.write("model.gguf", {data, size});
  allowing_refusal([&] {
    read_every_byte(hotgraph::read_gguf(path).tensors);
    read_as_language_model(path);
  });
  return 0;
}
