#include "runtime/sequence.h"

#include "base/text.h"

namespace hotgraph::detail {
namespace {

void require_same_elements(const Data& first, const Data& other) {
  if (type_of(first).dtype == type_of(other).dtype) return;
  fail<InputError>("a sequence of ", type_of(first).dtype, " cannot hold ", type_of(other));
}

Data view_of(const Data& elements, const TensorType& type, size_t offset) {
  if (const auto* tensor = std::get_if<Tensor>(&elements)) {
    return Tensor{type, row_major(type.shape), tensor->block, tensor->offset + offset};
  }
  const auto& host = std::get<HostTensor>(elements);
  return HostTensor{type, row_major(type.shape), host.data + offset, host.owner};
}

}  // namespace

Sequence::Sequence(std::vector<Data> items)
    : list_(std::make_shared<std::vector<Data>>(std::move(items))), size_(list_->size()) {
  for (const Data& item : *list_) require_same_elements(list_->front(), item);
}

size_t Sequence::index_of(int64_t position, size_t end) const {
  const int64_t index = position < 0 ? position + static_cast<int64_t>(size_) : position;
  if (index < 0 || std::cmp_greater_equal(index, end)) {
    fail<InputError>("position ", position, " is out of range for a sequence of ", size_);
  }
  return static_cast<size_t>(index);
}

Sequence Sequence::inserted(const Data& item, std::optional<int64_t> position) const {
  const size_t index = position ? index_of(*position, size_ + 1) : size_;
  if (size_ > 0) require_same_elements(at(0), item);
  Sequence longer = first_ + index == list_->size() ? *this : Sequence({items().begin(), items().end()});
  longer.list_->insert(longer.list_->begin() + static_cast<ptrdiff_t>(longer.first_ + index), item);
  ++longer.size_;
  return longer;
}

Sequence Sequence::erased(int64_t position) const {
  const size_t index = index_of(position, size_);
  // A shared list keeps the tensors that were taken off, so it is left once they are half of it.
  if ((index == 0 || index + 1 == size_) && 2 * (size_ - 1) > list_->size()) {
    Sequence shorter = *this;
    shorter.first_ += index == 0 ? 1 : 0;
    --shorter.size_;
    return shorter;
  }
  std::vector<Data> rest(items().begin(), items().end());
  rest.erase(rest.begin() + static_cast<ptrdiff_t>(index));
  return Sequence(std::move(rest));
}

std::pair<Data, Data> Sequence::pack(const Courier& courier) const {
  const TensorType& first = type_of(at(0));
  const int width = first.rank() + 1;
  std::vector<int64_t> runs;
  int64_t total = 0;
  for (const Data& item : items()) {
    const Shape& shape = type_of(item).shape;
    if (shape.size() != first.rank()) fail<InputError>("cannot join ", first, " and ", type_of(item));
    if (runs.empty() || !std::equal(shape.begin(), shape.end(), runs.end() - shape.size())) {
      runs.push_back(0);
      runs.insert(runs.end(), shape.begin(), shape.end());
    }
    ++runs[runs.size() - width];
    total += element_count(shape);
  }
  const Shape table{std::ssize(runs) / width, width};
  return {courier.join({first.dtype, {total}}, items()),
          HostTensor::copy_of({DType::I64, table}, runs.data(), row_major(table))};
}

Sequence Sequence::unpack(const Data& elements, const HostTensor& runs) {
  const std::vector<int64_t> table = runs.integers();
  std::vector<Data> items;
  size_t offset = 0;
  for (auto row = table.begin(); row != table.end(); row += runs.shape[1]) {
    const TensorType type{type_of(elements).dtype, Shape(std::vector<int64_t>(row + 1, row + runs.shape[1]))};
    for (int64_t i = 0; i < *row; ++i, offset += type.bytes()) items.push_back(view_of(elements, type, offset));
  }
  return Sequence(std::move(items));
}

}  // namespace hotgraph::detail
