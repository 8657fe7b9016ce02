#include "llm/checkpoint/description.h"

#include "base/text.h"

namespace hotgraph::llm {

bool is_end_marker(std::string_view token) {
  // "</s>" and "<eos>" are left out, because some vocabularies have them as ordinary text.
  constexpr auto kMarkers = std::to_array<std::string_view>({"<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
                                                             "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|end_of_turn|>",
                                                             "<end_of_turn>", "<|EOT|>", "<｜end▁of▁sentence｜>"});
  return std::ranges::find(kMarkers, token) != kMarkers.end();
}

void check_head(int64_t head_size, int64_t rotated) {
  if (head_size < 8 || head_size > 256 || head_size % 8 != 0) {
    fail<UnsupportedError>("a head size of ", head_size, " is not supported, only multiples of 8 up to 256");
  }
  if (rotated < 2 || rotated > head_size || rotated % 2 != 0) {
    fail<ModelError>("RoPE cannot rotate ", rotated, " elements in pairs in a head of ", head_size);
  }
}

}  // namespace hotgraph::llm
