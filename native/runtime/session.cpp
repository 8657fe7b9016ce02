#include "runtime/session.h"

#include "base/text.h"
#include "passes/passes.h"

namespace hotgraph {
namespace detail {
namespace {

Execution run(Session& session, Engine& engine, std::span<const Feed> feeds, std::span<const std::string> outputs,
              bool to_host) {
  Inputs inputs = match_feeds(engine.model(), *session.runtime, feeds);
  const Program& program = engine.program(match_outputs(engine.model(), outputs), inputs);
  return engine.run(program, std::move(inputs), to_host);
}

HostArray as_array(const Data& result) { return to_array(std::get<HostTensor>(result)); }
GpuTensor as_handle(const Data& result) { return to_handle(std::get<Tensor>(result)); }

template <class Result>
std::vector<Result> tensors_of(const Execution& execution, Result (*convert)(const Data&)) {
  execution.require_tensors();
  std::vector<Result> tensors;
  tensors.reserve(execution.results().size());
  for (const Data& result : execution.results()) tensors.push_back(convert(result));
  return tensors;
}

template <class Result>
std::vector<ResultList<Result>> lists_of(const Execution& execution, Result (*convert)(const Data&)) {
  std::vector<ResultList<Result>> lists;
  auto next = execution.results().begin();
  for (const std::optional<size_t>& count : execution.result_counts()) {
    ResultList<Result>& list = lists.emplace_back();
    if (!count) continue;
    for (std::vector<Result>& items = list.emplace(); items.size() < *count;) items.push_back(convert(*next++));
  }
  return lists;
}

}  // namespace

Engine::Engine(std::unique_ptr<Model> model, const std::shared_ptr<Runtime>& runtime, const SessionOptions& options)
    : Engine(std::move(model), runtime, options, Holdings::make(runtime, options), LanePool::make(runtime, options)) {
  prepare();
}

Engine::Engine(std::unique_ptr<Model> model, std::shared_ptr<Runtime> runtime, const SessionOptions& options,
               Holdings holdings, std::shared_ptr<LanePool> lanes)
    : model_(std::move(model)),
      runtime_(std::move(runtime)),
      compiler_(*model_, runtime_, options, std::move(holdings)),
      splitter_(*model_, compiler_, runtime_, options),
      lanes_(std::move(lanes)) {
  runtime_->require_open();
}

/// Plans the first segment, which packs the weights and compiles the generated kernels that later plans share.
void Engine::prepare() {
  const bool fixed = has_fixed_shapes(*model_);
  try {
    Inputs inputs = zero_inputs(*model_, {});
    const Program& all = program(match_outputs(*model_, {}), inputs);
    if (all.segments.empty()) return;
    const Segment& first = all.segments.front();
    if (first.outputs.empty() || std::ranges::any_of(first.inputs, &Segment::Input::by_value)) return;
    Execution execution = start(all, std::move(inputs));
    const std::vector<Parameter> parameters = execution.parameters(first);
    if (fixed) {
      splitter_.cached(all, first, parameters, execution.operands(first, parameters), Side::Host);
    } else {
      compiler_.compile(all, first, parameters);
    }
  } catch (const InputError& error) {
    // Only a run can tell whether open dimensions have sizes that work.
    if (fixed) fail<ModelError>(model_->name(), ": ", error.what());
  } catch (const UnsupportedError&) {
    if (fixed) throw;
  }
}

const Program& Engine::program(std::span<const int> results, const Inputs& inputs) {
  std::pair<std::vector<int>, std::vector<bool>> key{{results.begin(), results.end()}, {}};
  for (size_t i = 0; i < inputs.size(); ++i) key.second.push_back(inputs.has(i));
  const std::scoped_lock lock(mutex_);
  const auto found = programs_.find(key);
  return found != programs_.end() ? found->second
                                  : programs_.emplace(key, model_->program(results, key.second)).first->second;
}

Execution Engine::run(const Program& program, Inputs inputs, bool to_host) {
  Execution execution = start(program, std::move(inputs));
  const LanePool::Loan lane = lanes_->borrow();
  try {
    if (to_host) {
      execution.run_to_host(*lane);
    } else {
      execution.run_on_device(*lane);
    }
  } catch (const OutOfMemoryError&) {
    lane->release_memory();  // An arena that only just fitted would leave no room for smaller runs either.
    throw;
  }
  remember(execution);
  return execution;
}

void Engine::remember(const Execution& execution) {
  const std::scoped_lock lock(mutex_);
  if (last_plans_ == execution.plans()) return;
  last_run_was_whole_ = execution.program().results.size() >= model_->outputs().size();
  last_plans_ = execution.plans();
  last_shapes_.clear();
  for (size_t i = 0; i < execution.inputs().size(); ++i) {
    if (const auto& input = execution.inputs()[i])
      last_shapes_[model_->inputs()[i].name] = type_of(*input).shape.vector();
  }
}

std::vector<ExecutablePtr> Engine::last_plans() {
  const std::scoped_lock lock(mutex_);
  return last_run_was_whole_ ? last_plans_ : std::vector<ExecutablePtr>{};
}

void Engine::rehearse(const Shapes& shapes, Execution::Visitor visit) {
  Shapes wanted = shapes;
  {
    const std::scoped_lock lock(mutex_);
    if (shapes.empty()) wanted = last_shapes_;
  }
  Inputs inputs = zero_inputs(*model_, wanted);
  const Program& all = program(match_outputs(*model_, {}), inputs);
  start(all, std::move(inputs)).rehearse(*lanes_->borrow(), std::move(visit));
}

Session::Session(std::shared_ptr<Engine> engine, std::shared_ptr<Runtime> runtime)
    : runtime(std::move(runtime)),
      inputs(engine->model().inputs()),
      outputs(engine->model().outputs()),
      containers(engine->model().containers()),
      operators(engine->model().operators()),
      engine_(std::move(engine)) {}

std::shared_ptr<Engine> Session::engine() {
  runtime->require_open();
  const std::scoped_lock lock(mutex_);
  if (!engine_) fail<DeviceError>("the session is closed");
  return engine_;
}

void Session::close() {
  std::shared_ptr<Engine> engine;  // Outlives the lock, since freeing waits for the device.
  const std::scoped_lock lock(mutex_);
  engine.swap(engine_);
}

}  // namespace detail

using detail::Access;
using detail::Execution;

const std::vector<TensorInfo>& GraphSession::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& GraphSession::outputs() const { return impl_->outputs; }
bool GraphSession::is_sequence(const std::string& name) const { return impl_->containers.sequences.contains(name); }
bool GraphSession::is_optional(const std::string& name) const { return impl_->containers.optionals.contains(name); }
const std::map<std::string, int>& GraphSession::operators() const { return impl_->operators; }
DeviceRuntime GraphSession::runtime() const { return Access::handle<DeviceRuntime>(impl_->runtime); }
void GraphSession::close() const { impl_->close(); }

std::vector<HostArray> GraphSession::run(std::span<const Feed> feeds, std::span<const std::string> outputs) const {
  return detail::tensors_of(detail::run(*impl_, *impl_->engine(), feeds, outputs, true), detail::as_array);
}

std::vector<GpuTensor> GraphSession::enqueue(std::span<const Feed> feeds, std::span<const std::string> outputs) const {
  return detail::tensors_of(detail::run(*impl_, *impl_->engine(), feeds, outputs, false), detail::as_handle);
}

std::vector<ResultList<HostArray>> GraphSession::run_lists(std::span<const Feed> feeds,
                                                           std::span<const std::string> outputs) const {
  return detail::lists_of(detail::run(*impl_, *impl_->engine(), feeds, outputs, true), detail::as_array);
}

std::vector<ResultList<GpuTensor>> GraphSession::enqueue_lists(std::span<const Feed> feeds,
                                                               std::span<const std::string> outputs) const {
  return detail::lists_of(detail::run(*impl_, *impl_->engine(), feeds, outputs, false), detail::as_handle);
}

std::vector<PlanInfo> GraphSession::explain(const Shapes& shapes) const {
  const auto engine = impl_->engine();
  std::vector<detail::ExecutablePtr> plans;
  if (shapes.empty()) plans = engine->last_plans();
  if (plans.empty()) {
    engine->rehearse(shapes, [&](Execution& execution, const Segment& segment, auto parameters) {
      plans.push_back(execution.plan(segment, parameters));
    });
  }
  std::vector<PlanInfo> infos;
  infos.reserve(plans.size());
  for (const auto& plan : plans) infos.push_back(engine->splitter().explain(*plan));
  return infos;
}

std::string GraphSession::graph_after(std::string_view phase, const Shapes& shapes) const {
  const auto engine = impl_->engine();
  std::vector<std::string> graphs;
  engine->rehearse(shapes, [&](Execution& execution, const Segment& segment, auto parameters) {
    graphs.push_back(engine->compiler().print_after(phase, execution.program(), segment, parameters));
  });
  std::string text;
  for (size_t i = 0; i < graphs.size(); ++i)
    text += graphs.size() > 1 ? cat("segment ", i, ":\n", graphs[i]) : graphs[i];
  return text;
}

std::vector<std::string> GraphSession::host_nodes() const { return impl_->engine()->splitter().refused_nodes(); }

std::vector<std::string> GraphSession::phases() {
  const std::vector<std::string_view> names = phase_names();
  return {names.begin(), names.end()};
}

GraphSession open_session(std::unique_ptr<Model> model, const DeviceRuntime& runtime, const SessionOptions& options) {
  auto engine = std::make_shared<detail::Engine>(std::move(model), Access::inside(runtime), options);
  return Access::handle<GraphSession>(std::make_shared<detail::Session>(std::move(engine), Access::inside(runtime)));
}

}  // namespace hotgraph
