#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/lru.h"
#include "trace/recorder.h"

namespace hotgraph::trace {

/// Plans single ops for tensors as they lie, and keeps the plans that were used last.
class EagerCalls {
 public:
  explicit EagerCalls(std::shared_ptr<Commons> commons) : commons_(std::move(commons)) {}

  /// These are as in detail::Workspace.
  std::shared_ptr<const detail::EagerCall> find(std::string& key, std::span<detail::Resident> operands);
  std::shared_ptr<Recorder> record(std::span<const detail::Resident> operands) const;
  std::shared_ptr<const detail::EagerCall> learn(const std::string& key, Recorder& recorder,
                                                 std::span<const Traced> results, int form);
  void clear();

 private:
  class Slot;
  /// A large model has a call for each weight.
  static constexpr size_t kCachedCalls = 4096;

  std::shared_ptr<Commons> commons_;
  std::mutex mutex_;
  Lru<std::string, std::shared_ptr<Slot>> slots_{kCachedCalls};
};

}  // namespace hotgraph::trace
