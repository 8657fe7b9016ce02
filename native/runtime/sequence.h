#pragma once

#include <optional>

#include "runtime/courier.h"

namespace hotgraph::detail {

/// A list of tensors of one element type that never changes. Copies share the list, and so do sequences that differ by
/// an item appended or taken off an end, which keeps loops that do that linear. One thread at a time may use those that
/// share.
///
/// Positions may count from the end, and throw InputError if they are out of range.
class Sequence {
 public:
  explicit Sequence(std::vector<Data> items = {});

  std::span<const Data> items() const { return std::span(*list_).subspan(first_, size_); }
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
  size_t first_ = 0, size_;
};

}  // namespace hotgraph::detail
