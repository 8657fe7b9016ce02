// An input is a model's config.json, a zero byte, and its model.safetensors.

#include "formats/safetensors.h"

#include "checkpoints.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace hotgraph::fuzz;
  static const TemporaryFolder kFolder;
  const std::string_view input(data, size);
  const size_t end_of_config = input.find('\0');
  kFolder.write("config.json", input.substr(0, end_of_config));
  const auto path = kFolder.write("model.safetensors", input.substr(end_of_config + 1));
  allowing_refusal([&] {
    read_every_byte(hotgraph::read_safetensors(path));
    read_as_language_model(path);
  });
  return 0;
}
