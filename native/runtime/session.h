#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/execution.h"

namespace hotgraph::detail {

/// A model with everything that runs it. A run in flight keeps it alive, also past close().
class Engine {
 public:
  Engine(std::unique_ptr<Model> model, const std::shared_ptr<Runtime>& runtime, const SessionOptions& options);
  /// One that shares its weights and lanes with others, and plans nothing until it is run.
  Engine(std::unique_ptr<Model> model, std::shared_ptr<Runtime> runtime, const SessionOptions& options,
         Holdings holdings, std::shared_ptr<LanePool> lanes);

  const Model& model() const { return *model_; }
  Compiler& compiler() { return compiler_; }
  const Splitter& splitter() const { return splitter_; }
  const Program& program(std::span<const int> results, const Inputs& inputs);
  Execution start(const Program& program, Inputs inputs) {
    return {*runtime_, *model_, splitter_, program, std::move(inputs)};
  }
  Execution run(const Program& program, Inputs inputs, bool to_host);

  /// Execution::rehearse() with zeros as inputs.
  void rehearse(const Shapes& shapes, Execution::Visitor visit);
  /// Notes the shapes and plans of a run, for explain().
  void remember(const Execution& execution);
  /// None if that run computed only some of the outputs.
  std::vector<ExecutablePtr> last_plans();

 private:
  void prepare();

  std::unique_ptr<Model> model_;
  std::shared_ptr<Runtime> runtime_;
  Compiler compiler_;
  Splitter splitter_;
  std::shared_ptr<LanePool> lanes_;

  std::mutex mutex_;
  std::map<std::pair<std::vector<int>, std::vector<bool>>, Program> programs_;
  std::vector<ExecutablePtr> last_plans_;
  Shapes last_shapes_;
  bool last_run_was_whole_ = false;
};

/// What a GraphSession is a handle to.
class Session {
 public:
  Session(std::shared_ptr<Engine> engine, std::shared_ptr<Runtime> runtime);

  /// Throws once the session or its runtime is closed.
  std::shared_ptr<Engine> engine();
  void close();

  const std::shared_ptr<Runtime> runtime;
  const std::vector<TensorInfo> inputs, outputs;
  const Containers containers;
  const std::map<std::string, int> operators;

 private:
  std::mutex mutex_;
  std::shared_ptr<Engine> engine_;
};

/// GraphSession::bind for all outputs, which go into `outputs` unless that is empty.
BoundRun bind_into(const GraphSession& session, std::span<const Feed> feeds, std::span<const GpuTensor> outputs);

}  // namespace hotgraph::detail

namespace hotgraph {

GraphSession open_session(std::unique_ptr<Model> model, const DeviceRuntime& runtime, const SessionOptions& options);

}  // namespace hotgraph
