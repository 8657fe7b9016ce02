#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace hotgraph::cuda {

/// Bytes kept in files between processes, which may share the folder. A file that is damaged counts as absent, and a
/// folder that cannot be written is left alone.
class DiskCache {
 public:
  /// In HOTGRAPH_CACHE_DIR, or else in the user's cache folder.
  DiskCache();

  std::optional<std::string> read(std::string_view key) const;
  void write(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path file_for(std::string_view key) const;

  std::filesystem::path folder_;  ///< Empty if there is nowhere to keep anything.
};

}  // namespace hotgraph::cuda
