#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace hotgraph {

/// A whole file, mapped for reading. Its bytes must not be read once the file has been overwritten.
class MappedFile {
 public:
  /// Throws ModelError, with the path, if the file is missing, unreadable or not a regular file.
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(address_), size_}; }

  /// Throws ModelError if the file has been written to since it was mapped. Replacing it by another does no harm.
  void require_unchanged() const;

 private:
  struct Source;
  std::unique_ptr<Source> source_;
  void* address_ = nullptr;
  size_t size_ = 0;
};

}  // namespace hotgraph
