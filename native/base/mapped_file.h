#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace hotgraph {

/// A whole file, mapped for reading. The file must not change while this lives.
class MappedFile {
 public:
  /// Throws ModelError, with the path, if the file is missing, unreadable or not a regular file.
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

}  // namespace hotgraph
