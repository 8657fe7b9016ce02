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

}  // namespace

Engine::Engine(std::unique_ptr<Model> model, std::shared_ptr<Runtime> runtime, const SessionOptions& options)
    : model_(std::move(model)),
      runtime_(std::move(runtime)),
      compiler_(*model_, runtime_, options),
      lanes_(std::make_shared<LanePool>(runtime_, options)) {
  runtime_->require_open();
  runtime_->allocator().add_reclaimable(lanes_);
  prepare();
}

/// Plans the first segment, which packs the weights and compiles the generated kernels that later plans share.
void Engine::prepare() {
  const bool fixed = has_fixed_shapes(*model_);
  try {
    Inputs inputs = zero_inputs(*model_, {});
    const Program& all = program(match_outputs(*model_, {}), inputs);
    if (all.segments.empty()) return;
    const Segment& first = all.segments.front();
    if (std::ranges::any_of(first.inputs, &Segment::Input::by_value)) return;
    const std::vector<Parameter> parameters = start(all, std::move(inputs)).parameters(first);
    if (fixed) {
      compiler_.cached(all, first, parameters);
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
  for (const auto& input : inputs) key.second.push_back(input.has_value());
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
      for (const Segment& segment : program.segments) execution.run(segment, *lane);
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

void Engine::rehearse(const Shapes& shapes, const Visitor& visit) {
  Shapes wanted = shapes;
  {
    const std::scoped_lock lock(mutex_);
    if (shapes.empty()) wanted = last_shapes_;
  }
  Inputs inputs = zero_inputs(*model_, wanted);
  const Program& all = program(match_outputs(*model_, {}), inputs);
  Execution execution = start(all, std::move(inputs));
  for (const Segment& segment : all.segments) {
    visit(execution, all, segment, execution.parameters(segment));
    if (&segment != &all.segments.back()) execution.run(segment, *lanes_->borrow());
  }
}

Session::Session(std::unique_ptr<Model> model, std::shared_ptr<Runtime> runtime, const SessionOptions& options)
    : runtime(std::move(runtime)),
      inputs(model->inputs()),
      outputs(model->outputs()),
      operators(model->operators()),
      engine_(std::make_shared<Engine>(std::move(model), this->runtime, options)) {}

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

const std::vector<TensorInfo>& GraphSession::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& GraphSession::outputs() const { return impl_->outputs; }
const std::map<std::string, int>& GraphSession::operators() const { return impl_->operators; }
DeviceRuntime GraphSession::runtime() const { return Access::handle<DeviceRuntime>(impl_->runtime); }
void GraphSession::close() const { impl_->close(); }

std::vector<HostArray> GraphSession::run(std::span<const Feed> feeds, std::span<const std::string> outputs) const {
  const auto engine = impl_->engine();
  std::vector<HostArray> arrays;
  for (const HostTensor& result : detail::run(*impl_, *engine, feeds, outputs, true).host_results()) {
    arrays.push_back(detail::to_array(result));
  }
  return arrays;
}

std::vector<GpuTensor> GraphSession::enqueue(std::span<const Feed> feeds, std::span<const std::string> outputs) const {
  const auto engine = impl_->engine();
  std::vector<GpuTensor> tensors;
  for (detail::Tensor& result : detail::run(*impl_, *engine, feeds, outputs, false).device_results()) {
    tensors.push_back(to_handle(std::move(result)));
  }
  return tensors;
}

std::vector<PlanInfo> GraphSession::explain(const Shapes& shapes) const {
  const auto engine = impl_->engine();
  std::vector<detail::ExecutablePtr> plans;
  if (shapes.empty()) plans = engine->last_plans();
  if (plans.empty()) {
    engine->rehearse(shapes, [&](auto& execution, const Program&, const Segment& segment, auto parameters) {
      plans.push_back(execution.plan(segment, parameters));
    });
  }
  std::vector<PlanInfo> infos;
  infos.reserve(plans.size());
  for (const auto& plan : plans) infos.push_back(engine->compiler().explain(*plan));
  return infos;
}

std::string GraphSession::graph_after(std::string_view phase, const Shapes& shapes) const {
  const auto engine = impl_->engine();
  std::string text;
  engine->rehearse(shapes, [&](auto&, const Program& program, const Segment& segment, auto parameters) {
    if (program.segments.size() > 1) text += cat("segment ", &segment - program.segments.data(), ":\n");
    text += engine->compiler().print_after(phase, program, segment, parameters);
  });
  return text;
}

std::vector<std::string> GraphSession::phases() {
  const std::vector<std::string_view> names = phase_names();
  return {names.begin(), names.end()};
}

GraphSession open_session(std::unique_ptr<Model> model, const DeviceRuntime& runtime, const SessionOptions& options) {
  return Access::handle<GraphSession>(
      std::make_shared<detail::Session>(std::move(model), Access::inside(runtime), options));
}

}  // namespace hotgraph
