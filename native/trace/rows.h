#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/quant.h"
#include "hotgraph/detail/trace.h"
#include "ir/builder.h"

// The table through which Python's ops reach the builder. A row is a function `Value f(Builder&, ...)`.

namespace hotgraph::trace {

using detail::Argument;

/// A parameter that takes a quantized weight as it is stored. Only a plan has the constant, so until then no builder
/// accepts `blocks`, and the node that reads it is added to the graph directly.
struct Matrix {
  Value blocks = nullptr;
  Quant format = Quant::None;
  SourceId source = 0;
};

/// Turns arguments into the parameters of a row. Each `read` throws InputError for one of another kind.
class Reader {
 public:
  virtual ~Reader() = default;

  /// None is null.
  void read(const Argument& argument, Value& value);
  void read(const Argument& argument, Matrix& matrix);
  static void read(const Argument& argument, int64_t& number);
  static void read(const Argument& argument, double& number);
  static void read(const Argument& argument, Scalar& number);
  static void read(const Argument& argument, bool& flag);
  static void read(const Argument& argument, DType& dtype);
  static void read(const Argument& argument, std::string_view& text);
  void read(const Argument& argument, Dims& dims);
  template <class T>
  void read(const Argument& argument, std::vector<T>& list) {
    for (const Argument& item : items_of(argument)) read(item, list.emplace_back());
  }
  template <class T>
  void read(const Argument& argument, std::optional<T>& maybe) {
    if (!std::holds_alternative<std::monostate>(argument.value)) read(argument, maybe.emplace());
  }
  static void require_count(std::span<const Argument> arguments, size_t count);

 private:
  virtual Value value_of(detail::Traced tensor) = 0;
  virtual Matrix matrix_of(detail::Traced tensor) = 0;
  static const std::vector<Argument>& items_of(const Argument& argument);
};

struct Row {
  std::string_view name;
  Value (*call)(Builder&, Reader&, std::span<const Argument>);
};

template <class... Parameters>
Value call_row(Value (*function)(Builder&, Parameters...), Builder& builder, Reader& reader,
               std::span<const Argument> arguments) {
  Reader::require_count(arguments, sizeof...(Parameters));
  std::tuple<std::remove_cvref_t<Parameters>...> parameters;
  return std::apply(
      [&](auto&... parameter) {
        auto next = arguments.begin();
        (reader.read(*next++, parameter), ...);
        return function(builder, std::move(parameter)...);
      },
      parameters);
}

template <auto kFunction>
Row row(std::string_view name) {
  return {name, [](Builder& builder, Reader& reader, std::span<const Argument> arguments) {
            return call_row(kFunction, builder, reader, arguments);
          }};
}

std::vector<Row> primitive_rows();
std::vector<Row> composition_rows();
const Row& find_row(std::string_view name);

/// The position of `name`. Throws InputError, which lists the names, if it is not among them.
size_t choose(std::string_view name, std::initializer_list<std::string_view> names);

}  // namespace hotgraph::trace
