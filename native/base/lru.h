#pragma once

#include <list>
#include <unordered_map>
#include <utility>

namespace hotgraph {

/// A map that holds the entries that were used last. Not thread-safe.
template <class Key, class Value>
class Lru {
 public:
  explicit Lru(size_t capacity) : capacity_(capacity) {}

  Value* find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  /// Keeps the entry that is already there, if there is one.
  Value& insert(const Key& key, Value value) {
    if (Value* existing = find(key)) return *existing;
    if (entries_.size() == capacity_) {
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    entries_.emplace_front(key, std::move(value));
    index_.emplace(key, entries_.begin());
    return entries_.front().second;
  }

  void clear() {
    index_.clear();
    entries_.clear();
  }

 private:
  using Entries = std::list<std::pair<Key, Value>>;
  size_t capacity_;
  Entries entries_;  ///< The most recently used first.
  std::unordered_map<Key, typename Entries::iterator> index_;
};

}  // namespace hotgraph
