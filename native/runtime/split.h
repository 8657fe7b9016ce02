#pragma once

#include <set>

#include "runtime/courier.h"
#include "runtime/division.h"

namespace hotgraph::detail {

/// Stands between a session and its compiler, and takes over the segments that hold nodes which the device refuses.
class Splitter {
 public:
  Splitter(const Model& model, Compiler& compiler, std::shared_ptr<Runtime> runtime, const SessionOptions& options);

  /// Compiler::cached(). Under SessionOptions::allow_host the result may be split, for operands that lie where these do
  /// and for results that go to `destination`.
  ExecutablePtr cached(const Program& program, const Segment& segment, std::span<const Parameter> parameters,
                       std::span<const Data* const> operands, Side destination);
  /// Gives the outputs, on whichever side they are.
  std::vector<Data> run(const Split& split, std::span<const Data* const> operands, const Courier& courier, Lane& lane);
  /// Compiler::explain(), also for a plan that is split.
  PlanInfo explain(const Executable& executable) const;
  /// The nodes that the device has refused so far.
  std::vector<std::string> refused_nodes() const;

 private:
  /// The CPU's counterpart of the session.
  struct Host {
    Host(const Model& model, const Runtime& device, const SessionOptions& options);

    std::shared_ptr<Runtime> runtime;
    Compiler compiler;
    std::shared_ptr<LanePool> lanes;
  };

  ExecutablePtr split(const Program& program, const Segment& segment, std::span<const Parameter> parameters,
                      std::span<const Data* const> operands, Side destination);
  void run_part(const Split::Part& part, std::vector<Data>& slots, const Courier& courier, Lane& lane);

  const Model& model_;
  Compiler& compiler_;
  std::shared_ptr<Runtime> runtime_;
  Precision precision_;
  std::unique_ptr<Host> host_;  ///< Null unless it may be used.

  mutable std::mutex mutex_;
  std::set<const Segment*> split_segments_;
  std::set<std::string> refused_nodes_;
  Lru<std::string, ExecutablePtr> cache_{Compiler::kCachedPlans};
};

}  // namespace hotgraph::detail
