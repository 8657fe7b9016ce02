#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace hotgraph {

struct Json {
  struct Member;
  using Array = std::vector<Json>;
  /// In the order of the text, with any repeated keys.
  using Object = std::vector<Member>;

  /// A number is an int64_t if it is written as an integer and fits.
  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value;

  /// Null if it is something else.
  template <class T>
  const T* as() const;
  bool is_null() const;
  /// The last member with this key, as in Python. Null if there is none, or if this is not an object.
  const Json* find(std::string_view key) const;
};

struct Json::Member {
  std::string key;
  Json value;
};

template <class T>
const T* Json::as() const {
  return std::get_if<T>(&value);
}

/// For messages: a scalar's value, "a list" or "an object".
void append(std::string& out, const Json& json);

/// RFC 8259, and also a UTF-8 byte order mark and the NaN and Infinity that Python writes. The bytes of strings are not
/// checked to be UTF-8. Throws ModelError with the line and column.
Json parse_json(std::string_view text);
/// A file that holds an object. Errors name the file.
Json read_json_object(const std::filesystem::path& path);

}  // namespace hotgraph
