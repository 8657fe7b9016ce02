#include "trace/rows.h"

#include <array>

#include "base/text.h"

namespace hotgraph::trace {
namespace {

template <class T>
const T& expect(const Argument& argument, std::string_view expected) {
  if (const T* value = std::get_if<T>(&argument.value)) return *value;
  constexpr auto kKinds = std::to_array<std::string_view>(
      {"None", "a bool", "an integer", "an integer beyond int64", "a float", "a type", "text", "a tensor", "a list"});
  fail<InputError>("expected ", expected, ", given ", kKinds.at(argument.value.index()));
}

template <class T>
bool is(const Argument& argument) {
  return std::holds_alternative<T>(argument.value);
}

}  // namespace

void Reader::read(const Argument& argument, Value& value) {
  value = is<std::monostate>(argument) ? nullptr : value_of(expect<detail::Traced>(argument, "a tensor"));
}

void Reader::read(const Argument& argument, Matrix& matrix) {
  matrix = matrix_of(expect<detail::Traced>(argument, "a quantized weight"));
}

void Reader::read(const Argument& argument, int64_t& number) {
  number = is<bool>(argument) ? int64_t{std::get<bool>(argument.value)} : expect<int64_t>(argument, "an integer");
}

void Reader::read(const Argument& argument, double& number) {
  Scalar scalar;
  read(argument, scalar);
  number = scalar.real;
}

void Reader::read(const Argument& argument, Scalar& number) {
  if (const auto* large = std::get_if<uint64_t>(&argument.value)) {
    number = {static_cast<double>(*large), static_cast<int64_t>(*large)};
  } else if (is<bool>(argument) || is<int64_t>(argument)) {
    read(argument, number.integer);
    number = integer_scalar(number.integer);
  } else {
    number = real_scalar(expect<double>(argument, "a number"));
  }
}

void Reader::read(const Argument& argument, bool& flag) {
  flag = is<int64_t>(argument) ? std::get<int64_t>(argument.value) != 0 : expect<bool>(argument, "a bool");
}

void Reader::read(const Argument& argument, DType& dtype) {
  const auto* name = std::get_if<std::string>(&argument.value);
  if (name == nullptr) {
    dtype = expect<DType>(argument, "a type");
    return;
  }
  for (int index = 0; index <= static_cast<int>(DType::F64); ++index) {
    dtype = static_cast<DType>(index);
    if (name_of(dtype) == *name) return;
  }
  fail<InputError>("there is no type ", quote(*name));
}

void Reader::read(const Argument& argument, std::string_view& text) { text = expect<std::string>(argument, "text"); }

void Reader::read(const Argument& argument, Dims& dims) {
  std::vector<int64_t> numbers;
  read(argument, numbers);
  dims = Dims(numbers);
}

const std::vector<Argument>& Reader::items_of(const Argument& argument) {
  return expect<std::vector<Argument>>(argument, "a list");
}

void Reader::require_count(std::span<const Argument> arguments, size_t count) {
  if (arguments.size() != count) fail<InputError>("expected ", count, " arguments, given ", arguments.size());
}

const Row& find_row(std::string_view name) {
  static const std::array kTables{primitive_rows(), composition_rows()};
  for (const std::vector<Row>& table : kTables) {
    if (const auto found = std::ranges::find(table, name, &Row::name); found != table.end()) return *found;
  }
  fail<InputError>("there is no row ", quote(name));
}

size_t choose(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) fail<InputError>("expected one of ", join(names), ", given ", quote(name));
  return static_cast<size_t>(found - names.begin());
}

}  // namespace hotgraph::trace
