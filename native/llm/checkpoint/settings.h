#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/json.h"

namespace hotgraph::llm {

/// A setting that would change the result, and that is not implemented.
struct Refusal {
  std::string_view key;
  std::string_view feature;
  double neutral = 0;  ///< The value at which it does nothing. false and true count as 0 and 1.
};

/// Typed access to a model's settings. Null counts as absent. Each ModelError names the key and its value.
class Settings {
 public:
  static constexpr int64_t kMaxSize = int64_t{1} << 24;
  static constexpr int64_t kMaxLength = int64_t{1} << 48;

  Settings() = default;
  /// `prefix` comes before each key in messages.
  Settings(Json object, std::string prefix) : object_(std::move(object)), prefix_(std::move(prefix)) {}

  /// These, and where a key is not written at all, the other's value.
  Settings with_defaults(const Settings& defaults) const;
  /// Empty if it is absent.
  Settings section(std::string_view key) const;
  const Json::Object& members() const { return std::get<Json::Object>(object_.value); }

  const Json* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }

  // Without `otherwise`, the key must be there.
  int64_t integer(std::string_view key, int64_t least, int64_t most, std::optional<int64_t> otherwise = {}) const;
  int64_t size(std::string_view key, std::optional<int64_t> otherwise = {}) const {
    return integer(key, 1, kMaxSize, otherwise);
  }
  /// A count of tokens.
  int64_t length(std::string_view key, std::optional<int64_t> otherwise = {}) const {
    return integer(key, 1, kMaxLength, otherwise);
  }
  /// Not negative, and finite as a float32.
  double real(std::string_view key, std::optional<double> otherwise = {}) const;
  double positive(std::string_view key, std::optional<double> otherwise = {}) const;
  bool flag(std::string_view key, bool otherwise) const;
  std::string text(std::string_view key, std::optional<std::string_view> otherwise = {}) const;
  const Json::Array& list(std::string_view key, int64_t count) const;
  std::vector<float> positives(std::string_view key, int64_t count) const;
  /// One integer, a list of them, or none.
  std::vector<int64_t> integers(std::string_view key) const;

  /// Throws UnsupportedError for the first of these that is set.
  void refuse(std::span<const Refusal> refusals) const;
  [[noreturn]] void unsupported(std::string_view key, std::string_view feature) const;
  [[noreturn]] void invalid(std::string_view key, std::string_view requirement) const;

 private:
  Json object_{Json::Object{}};
  std::string prefix_;
};

}  // namespace hotgraph::llm
