// Continues a sequence of token ids with a language model, with no Python.
//
// usage: generate MODEL ID...

#include <hotgraph/hotgraph.h>

#include <cstdlib>
#include <iostream>
#include <vector>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: generate MODEL ID...\n";
    return 2;
  }
  std::vector<int64_t> prompt;
  for (int i = 2; i < argc; ++i) prompt.push_back(std::strtoll(argv[i], nullptr, 10));

  try {
    const hotgraph::LanguageModel model(argv[1], hotgraph::DeviceRuntime("auto"));
    hotgraph::GenerationOptions options;
    options.max_tokens = 16;
    const hotgraph::Generation reply = model.generate(prompt, options);
    while (const auto token = reply.next()) std::cout << *token << std::endl;
  } catch (const hotgraph::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
