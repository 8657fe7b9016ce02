#pragma once

#include <optional>

#include "runtime/courier.h"

namespace hotgraph::detail {

/// A list of tensors of one element type that never changes. Copies share the list, and so does a sequence with the one
/// that it was appended to, which keeps a loop that appends linear. One thread at a time may use those that share.
///
/// Positions may count from the end, and throw InputError if they are out of range.
class Sequence {
 public:
  explicit Sequence(std::vector<Data> items = {});

  std::span<const Data> items() const { return std::span(*list_).first(size_); }
  const Data& at(int64_t position) const { return items()[index_of(position, size_)]; }
  Sequence inserted(const Data& item, std::optional<int64_t> position) const;
  Sequence erased(int64_t position) const;

  /// (elements, runs), as Action::Kind::Pack describes them. It must not be empty.
  std::pair<Data, Data> pack(const Courier& courier) const;
  /// Views of `elements`, which is dense.
  static Sequence unpack(const Data& elements, const HostTensor& runs);

 private:
  size_t index_of(int64_t position, size_t end) const;

  std::shared_ptr<std::vector<Data>> list_;
  size_t size_;
};

}  // namespace hotgraph::detail
