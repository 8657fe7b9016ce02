#include "runtime/evaluator.h"

#include <deque>

#include "base/text.h"
#include "plan/plan.h"

namespace hotgraph::detail {
namespace {

using Inputs = std::span<const HostTensor* const>;

/// One evaluation, and the memory that it needs.
class Evaluation {
 public:
  explicit Evaluation(const std::shared_ptr<Backend>& host) : host_(host), stream_(host->make_stream()) {}

  HostTensor run(const Op& op, Inputs inputs, const TensorType& type) {
    HostTensor result = HostTensor::allocate(type);
    if (holds<op::Map, op::Iota, op::Reduce, op::Scan, op::Sort, op::Gather, op::Scatter>(op)) {
      run_primitive(op, inputs, result);
    } else {
      run_as_graph(op, inputs, result);
    }
    if (const auto fault = stream_->wait()) {
      fail<InputError>("index ", fault->index, " is out of range for an axis of size ", fault->extent);
    }
    return result;
  }

 private:
  Address address_of(HostTensor tensor) {
    return {&buffers_.emplace_back(tensors_.emplace_back(std::move(tensor)).data, 0), 0};
  }
  Address allocate(size_t bytes) {
    return bytes > 0 ? Address{owned_.emplace_back(host_->allocate(bytes, Memory::Device)).get(), 0} : Address{};
  }

  /// Shape arithmetic comes this way hundreds of times for each new shape, so it skips the passes and the planner.
  void run_primitive(const Op& op, Inputs inputs, const HostTensor& result) {
    std::vector<Operand> operands;
    std::vector<Address> addresses;
    for (const HostTensor* input : inputs) {
      HostTensor x = holds<op::Map, op::Reduce>(op) ? *input : input->dense();
      if (holds<op::Map>(op)) {
        x.strides = broadcast_strides(x.shape, x.strides, result.shape);
        x.shape = result.shape;
      }
      operands.push_back({x, x.strides, size_of(x.dtype), true});
      addresses.push_back(address_of(std::move(x)));
    }
    const Selection selection = host_->select({op, operands, {result, result.strides, size_of(result.dtype), true}});
    if (!selection.kernel) fail<UnsupportedError>("cannot fold ", describe(op), ": ", selection.refusal);
    selection.kernel->launch(*stream_, {addresses, address_of(result), allocate(selection.kernel->scratch_bytes)});
  }

  void run_as_graph(const Op& op, Inputs inputs, const HostTensor& result) {
    Graph graph;
    Folder folder(make_evaluator(host_));
    Builder builder(graph, folder);
    std::vector<Value> values(inputs.size());
    std::vector<Address> addresses(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr) continue;
      values[i] = builder.input(static_cast<int>(i), *inputs[i]);
      addresses[i] = address_of(inputs[i]->dense());
    }
    graph.outputs.push_back(builder.emit(op, values));
    run_passes(builder, target_for(*host_, Precision::Stored));
    const Plan plan = make_plan(graph, *host_, {});

    std::vector<Address> constants;
    for (const ConstantUse& constant : plan.constants) {
      constant.write(constants.emplace_back(allocate(constant.bytes())).as<std::byte>());
    }
    const Address output = allocate(result.bytes());
    Schedule schedule;
    schedule.fill(plan, {allocate(plan.arena_bytes), addresses, std::span(&output, 1), constants});
    schedule.launch(*stream_);
    stream_->download(result.data, output, result.bytes());
  }

  const std::shared_ptr<Backend>& host_;
  std::unique_ptr<Stream> stream_;
  std::vector<HostTensor> tensors_;
  std::deque<Buffer> buffers_;
  std::vector<std::unique_ptr<Buffer>> owned_;
};

}  // namespace

Evaluator make_evaluator(std::shared_ptr<Backend> host) {
  return [host = std::move(host)](const Op& op, Inputs inputs, const TensorType& type) {
    return Evaluation(host).run(op, inputs, type);
  };
}

Target target_for(Backend& backend, Precision precision) {
  Target target{[&backend, precision](DType declared) { return backend.compute_type(declared, precision); },
                [&backend, precision](const Node& node) { return has_kernel(backend, node, precision); },
                backend.is_host()};
  if (!backend.is_host()) {
    target.combines = [&backend, precision](const Node& node) { return takes_as_placed(backend, node, precision); };
  }
  return target;
}

}  // namespace hotgraph::detail
