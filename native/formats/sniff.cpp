#include "formats/sniff.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "base/text.h"

namespace hotgraph {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "version https://git-lfs", "a Git LFS pointer (fetch the real file with `git lfs pull`)"},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint"},
    {0, "\x80\x02\x8a\x0a", "a pickled PyTorch checkpoint"},
    {0, "GGUF", "a GGUF file"},
    {0, "\x1f\x8b", "a gzip archive"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "a model in ONNX Runtime's own .ort format"},
    // The upper half of the header's 64-bit length, and the start of the header.
    {4, "\0\0\0\0{"sv, "a safetensors file, which holds weights but no graph"},
});

/// The start of a text file in lower case, without a byte order mark or leading space.
std::string opening_text(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  std::string text(bytes.substr(0, 512));
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

}  // namespace

std::string_view sniff(std::string_view bytes) {
  for (const auto& [offset, magic, description] : kSignatures) {
    if (bytes.size() > offset && bytes.substr(offset).starts_with(magic)) return description;
  }
  const std::string text = opening_text(bytes);
  if (text.starts_with("<?xml") && text.find("<html") == std::string::npos) return "an XML document";
  if (text.starts_with('<')) return "an HTML page (the download probably saved a web page in place of the file)";
  if (text.starts_with('{') || text.starts_with('[')) return "a JSON document";
  return {};
}

void refuse_as(std::string_view expected, std::string_view bytes) {
  if (bytes.empty()) fail<ModelError>("the file is empty");
  if (const std::string_view kind = sniff(bytes); !kind.empty()) fail<ModelError>("not ", expected, " but ", kind);
  fail<ModelError>("not ", expected, ": it starts with ", quote(bytes.substr(0, 24)));
}

}  // namespace hotgraph
