#include "llm/checkpoint/settings.h"

#include <cmath>
#include <limits>

#include "base/text.h"

namespace hotgraph::llm {
namespace {

/// NaN, which fails every comparison, if it is absent or no number.
double number_of(const Json* json) {
  if (json != nullptr && json->as<int64_t>() != nullptr) return static_cast<double>(*json->as<int64_t>());
  if (json != nullptr && json->as<double>() != nullptr) return *json->as<double>();
  return std::numeric_limits<double>::quiet_NaN();
}

bool is_within(double number, double least) { return number >= least && number <= std::numeric_limits<float>::max(); }
bool is_positive(double number) { return is_within(number, std::numeric_limits<float>::min()); }

}  // namespace

Settings Settings::with_defaults(const Settings& defaults) const {
  Json::Object both = defaults.members();
  both.insert(both.end(), members().begin(), members().end());
  return {{std::move(both)}, prefix_};
}

Settings Settings::section(std::string_view key) const {
  const Json* value = find(key);
  if (value != nullptr && value->as<Json::Object>() == nullptr) invalid(key, "an object");
  return {value != nullptr ? *value : Json{Json::Object{}}, cat(prefix_, printable(key), '.')};
}

const Json* Settings::find(std::string_view key) const {
  const Json* value = object_.find(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

int64_t Settings::integer(std::string_view key, int64_t least, int64_t most, std::optional<int64_t> otherwise) const {
  if (otherwise && !has(key)) return *otherwise;
  const double number = number_of(find(key));
  if (number != std::floor(number) || number < static_cast<double>(least) || number > static_cast<double>(most)) {
    invalid(key, cat("an integer from ", least, " to ", most));
  }
  return static_cast<int64_t>(number);
}

double Settings::real(std::string_view key, std::optional<double> otherwise) const {
  if (otherwise && !has(key)) return *otherwise;
  const double number = number_of(find(key));
  if (!is_within(number, 0)) invalid(key, "a finite number that is not negative");
  return number;
}

double Settings::positive(std::string_view key, std::optional<double> otherwise) const {
  if (otherwise && !has(key)) return *otherwise;
  const double number = number_of(find(key));
  if (!is_positive(number)) invalid(key, "a finite positive number");
  return number;
}

bool Settings::flag(std::string_view key, bool otherwise) const {
  const Json* value = find(key);
  if (value == nullptr) return otherwise;
  if (value->as<bool>() == nullptr) invalid(key, "true or false");
  return *value->as<bool>();
}

std::string Settings::text(std::string_view key, std::optional<std::string_view> otherwise) const {
  const Json* value = find(key);
  if (otherwise && value == nullptr) return std::string(*otherwise);
  if (value == nullptr || value->as<std::string>() == nullptr) invalid(key, "a string");
  return *value->as<std::string>();
}

const Json::Array& Settings::list(std::string_view key, int64_t count) const {
  const Json::Array* items = has(key) ? find(key)->as<Json::Array>() : nullptr;
  if (items == nullptr) invalid(key, "a list");
  if (std::ssize(*items) != count) {
    fail<ModelError>(prefix_, key, " must have ", count, " entries, but has ", items->size());
  }
  return *items;
}

std::vector<float> Settings::positives(std::string_view key, int64_t count) const {
  std::vector<float> values;
  for (const Json& item : list(key, count)) {
    if (!is_positive(number_of(&item))) fail<ModelError>(prefix_, key, " must hold positive numbers, but holds ", item);
    values.push_back(static_cast<float>(number_of(&item)));
  }
  return values;
}

std::vector<int64_t> Settings::integers(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  const Json::Array* items = value->as<Json::Array>();
  std::vector<int64_t> values;
  for (const Json& item : items != nullptr ? std::span(*items) : std::span(value, 1)) {
    if (item.as<int64_t>() == nullptr) fail<ModelError>(prefix_, key, " must hold integers, but holds ", item);
    values.push_back(*item.as<int64_t>());
  }
  return values;
}

void Settings::refuse(std::span<const Refusal> refusals) const {
  for (const auto& [key, feature, neutral] : refusals) {
    const Json* value = find(key);
    if (value == nullptr) continue;
    const double number = value->as<bool>() != nullptr ? static_cast<double>(*value->as<bool>()) : number_of(value);
    if (number != neutral) unsupported(key, feature);
  }
}

void Settings::unsupported(std::string_view key, std::string_view feature) const {
  fail<UnsupportedError>(prefix_, printable(key), " is ", *object_.find(key), ", but ", feature, " is not supported");
}

void Settings::invalid(std::string_view key, std::string_view requirement) const {
  if (object_.find(key) == nullptr) fail<ModelError>(prefix_, printable(key), " is missing");
  fail<ModelError>(prefix_, printable(key), " must be ", requirement, ", but is ", *object_.find(key));
}

}  // namespace hotgraph::llm
