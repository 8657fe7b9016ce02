#include "formats/json.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <limits>

#include "base/mapped_file.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "formats/context.h"
#include "formats/sniff.h"

namespace hotgraph {
namespace {

/// These bound the stack and the memory that a text can take.
constexpr int kMaxDepth = 64;
constexpr int kMaxValues = 1 << 22;

void append_utf8(std::string& out, uint32_t point) {
  const int trailing = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  out += static_cast<char>(trailing == 0 ? point : 0xff80U >> trailing | point >> 6 * trailing);
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(text) {}

  Json document() {
    Json json = value(0);
    skip_space();
    if (!rest_.empty()) expected("the end of the text");
    return json;
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    const std::string_view before = text_.substr(0, text_.size() - rest_.size());
    const size_t line_start = before.rfind('\n') + 1;
    fail<ModelError>("invalid JSON at line ", std::ranges::count(before, '\n') + 1, ", column ",
                     before.size() - line_start + 1, ": ", problem);
  }
  [[noreturn]] void expected(std::string_view what) const {
    if (rest_.empty()) refuse(cat("the text is cut off before ", what));
    refuse(cat("expected ", what, ", but found ", quote(rest_.substr(0, 12))));
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool accept(std::string_view word) { return rest_.starts_with(word) && !take(word.size()).empty(); }
  void skip_space() { take(rest_.find_first_not_of(" \t\r\n")); }
  bool accept_token(std::string_view word) {
    skip_space();
    return accept(word);
  }

  Json value(int depth) {
    using Limits = std::numeric_limits<double>;
    if (depth > kMaxDepth) refuse(cat("values are nested more than ", kMaxDepth, " deep"));
    if (++values_ > kMaxValues) refuse(cat("there are more than ", kMaxValues, " values"));
    if (accept_token("{")) return {object(depth)};
    if (accept("[")) return {array(depth)};
    if (accept("\"")) return {string()};
    if (accept("null")) return {};
    if (accept("true")) return {true};
    if (accept("false")) return {false};
    if (accept("NaN")) return {Limits::quiet_NaN()};
    if (accept("Infinity")) return {Limits::infinity()};
    if (accept("-Infinity")) return {-Limits::infinity()};
    return number();
  }

  Json::Object object(int depth) {
    Json::Object members;
    if (accept_token("}")) return members;
    do {
      if (!accept_token("\"")) expected("a key in double quotes");
      std::string key = string();
      if (!accept_token(":")) expected("':'");
      members.push_back({std::move(key), value(depth + 1)});
    } while (accept_token(","));
    if (!accept("}")) expected("',' or '}'");
    return members;
  }

  Json::Array array(int depth) {
    Json::Array items;
    if (accept_token("]")) return items;
    do {
      items.push_back(value(depth + 1));
    } while (accept_token(","));
    if (!accept("]")) expected("',' or ']'");
    return items;
  }

  /// What follows an opening quote.
  std::string string() {
    std::string out;
    while (!accept("\"")) {
      if (rest_.empty() || static_cast<unsigned char>(rest_[0]) < 0x20) expected("the end of a string");
      if (accept("\\u")) {
        append_utf8(out, code_point());
      } else {
        out += accept("\\") ? escaped() : take(1)[0];
      }
    }
    return out;
  }

  char escaped() {
    constexpr std::string_view kLetters = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
    if (rest_.empty() || kLetters.find(rest_[0]) == std::string_view::npos) expected("an escape after the backslash");
    return kMeanings[kLetters.find(take(1)[0])];
  }

  /// Half of a surrogate pair is kept as it is, as in Python.
  uint32_t code_point() {
    const uint32_t first = code_unit();
    const std::string_view after_first = rest_;
    if (first >> 10 == 0x36 && accept("\\u")) {
      const uint32_t second = code_unit();
      if (second >> 10 == 0x37) return 0x10000 + ((first & 0x3ff) << 10 | (second & 0x3ff));
    }
    rest_ = after_first;
    return first;
  }

  uint32_t code_unit() {
    uint32_t unit = 0;
    const std::string_view hex = rest_.substr(0, 4);
    if (std::from_chars(hex.data(), hex.data() + hex.size(), unit, 16).ptr - hex.data() != 4) {
      expected("four hexadecimal digits");
    }
    take(4);
    return unit;
  }

  std::string_view digits(std::string_view what) {
    const std::string_view run = take(rest_.find_first_not_of("0123456789"));
    if (run.empty()) expected(what);
    return run;
  }

  Json number() {
    std::string text = accept("-") ? "-" : "";
    text += accept("0") ? "0" : digits("a value");
    const std::string_view fraction = accept(".") ? digits("a digit") : "";
    int64_t exponent = 0;
    if (accept("e") || accept("E")) {
      const bool negative = !accept("+") && accept("-");
      for (const char digit : digits("a digit")) exponent = std::min(exponent * 10 + (digit - '0'), int64_t{1} << 40);
      if (negative) exponent = -exponent;
    } else if (int64_t integer = 0;
               fraction.empty() && std::from_chars(text.data(), text.data() + text.size(), integer).ec == std::errc{}) {
      return {integer};
    }
    // Without a decimal point, strtod does not depend on the locale.
    return {std::strtod(cat(text, fraction, 'e', exponent - std::ssize(fraction)).c_str(), nullptr)};
  }

  std::string_view text_, rest_;
  int values_ = 0;
};

}  // namespace

bool Json::is_null() const { return as<std::monostate>() != nullptr; }

const Json* Json::find(std::string_view key) const {
  const Object* members = as<Object>();
  if (members == nullptr) return nullptr;
  const auto found = std::find_if(members->rbegin(), members->rend(), [&](const auto& m) { return m.key == key; });
  return found == members->rend() ? nullptr : &found->value;
}

void append(std::string& out, const Json& json) {
  std::visit(Overloaded{
                 [&](std::monostate) { out += "null"; },
                 [&](bool flag) { out += flag ? "true" : "false"; },
                 [&](int64_t number) { append(out, number); },
                 [&](double number) { append(out, number); },
                 [&](const std::string& text) { out += quote(text.substr(0, 80)); },
                 [&](const Json::Array&) { out += "a list"; },
                 [&](const Json::Object&) { out += "an object"; },
             },
             json.value);
}

Json parse_json(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail<ModelError>("the text is UTF-16, but JSON must be saved as UTF-8");
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return Parser(text).document();
}

Json read_json_object(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    const std::string_view text = text_of(file.bytes());
    if (text.empty()) fail<ModelError>("the file is empty");
    if (const std::string_view kind = sniff(text); !kind.empty() && kind != sniff("{")) {
      fail<ModelError>("not a JSON file but ", kind);
    }
    Json json = parse_json(text);
    if (json.as<Json::Object>() == nullptr) fail<ModelError>("the file must hold an object, but holds ", json);
    return json;
  } catch (const Error&) {
    rethrow_in(printable(path.native()), Blame::Model);
  }
}

}  // namespace hotgraph
