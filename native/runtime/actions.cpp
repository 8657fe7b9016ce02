// What a run does between its plans: loops, and the work on sequences.

#include "base/text.h"
#include "runtime/execution.h"

namespace hotgraph::detail {
namespace {

using Kind = Action::Kind;

/// On zeros, a loop's condition may never end it.
constexpr int64_t kRehearsedTurns = 64;
/// Reading in place takes a link for each address. Below this, the copy costs no more than its launch.
constexpr size_t kLeastBytesInPlace = size_t{1} << 18;

template <class T>
Data scalar_of(T value, DType dtype) {
  auto owner = std::make_shared<T>(value);
  auto* data = reinterpret_cast<std::byte*>(owner.get());
  return HostTensor{{dtype, {}}, {}, data, std::move(owner)};
}

}  // namespace

template <class Work>
auto Execution::on_behalf_of(const Action& action, const Work& work) const {
  try {
    return work();
  } catch (const InputError& error) {
    model_.require_unchanged();
    const std::string cause = cat("node '", model_.source_name(action.source), "': ", error.what());
    throw InputError(explain_mismatch(model_, inputs_, cause));
  }
}

void Execution::act(const Action& action, Lane& lane) {
  for (const int output : action.outputs) {
    if (output != kNoRegister) registers_[output] = {};
  }
  if (action.guard != kNoRegister && registers_[action.guard].is_empty()) return;
  if (action.kind == Kind::Loop) return loop(action, lane);
  if (action.kind == Kind::Pack) return on_behalf_of(action, [&] { pack(action); });
  registers_[action.outputs[0]] = on_behalf_of(action, [&] { return evaluate(action); });
}

Execution::Register Execution::evaluate(const Action& action) const {
  const std::vector<int>& in = action.inputs;
  const auto is_present = [&](int reg) { return reg != kNoRegister && !registers_[reg].is_empty(); };
  switch (action.kind) {
    case Kind::Has: return {scalar_of(is_present(in[0]), DType::Bool)};
    case Kind::Length: return {scalar_of(length(in), DType::I64)};
    case Kind::Insert: return {.sequence = sequence(in[0]).inserted(tensor(in[1]), integer(in, 2))};
    case Kind::Erase: return {.sequence = sequence(in[0]).erased(integer(in, 1).value_or(-1))};
    case Kind::Unpack: return {.sequence = Sequence::unpack(tensor(in[0]), elements(in[1]))};
    case Kind::Each:
      if (!registers_[in[0]].sequence) return {tensor(in[0])};
      [[fallthrough]];
    case Kind::At: return {sequence(in[0]).at(integer(in, 1).value_or(-1))};
    case Kind::Construct: {
      std::vector<Data> items;
      items.reserve(in.size());
      for (const int reg : in) items.push_back(tensor(reg));
      return {.sequence = Sequence(std::move(items))};
    }
    default: {
      const auto first = std::ranges::find_if(in, is_present);
      return first != in.end() ? registers_[*first] : Register{};
    }
  }
}

void Execution::pack(const Action& action) {
  const Sequence& source = sequence(action.inputs[0]);
  if (source.items().empty()) return;
  std::tie(registers_[action.outputs[0]].data, registers_[action.outputs[1]].data) = source.pack(courier_);
}

int64_t Execution::length(std::span<const int> registers) const {
  const int64_t first = std::ssize(sequence(registers[0]).items());
  for (const int reg : registers) {
    const std::optional<Sequence>& other = registers_[reg].sequence;
    if (other && std::ssize(other->items()) != first) {
      fail<InputError>("its inputs differ in length: ", first, " and ", other->items().size());
    }
  }
  return first;
}

// The counter and a condition that no plan computes are on the host, so a loop that only counts never waits.
void Execution::loop(const Action& action, Lane& lane) {
  const auto state = std::span(action.parameters).subspan(1);
  const auto read = [&](std::span<const int> registers) {
    return on_behalf_of(action, [&] { return integer(registers, 0); });
  };
  int64_t limit = read(action.inputs).value_or(INT64_MAX);
  if (visit_ && limit >= INT32_MAX) limit = kRehearsedTurns;
  for (const int reg : action.captured) make_resident(reg);
  assign(state, std::span(action.inputs).subspan(1));

  int64_t turn = 0;
  for (; turn < limit && read(state) != 0; ++turn) {
    lane.cancellation().check();
    registers_[action.parameters[0]] = {scalar_of(turn, DType::I64)};
    for (const Segment& segment : action.body) {
      run(segment, lane);
      repeated_.insert(&segment);
    }
    courier_.fence();
    assign(state, std::span(action.results).subspan(1));
  }
  registers_[action.outputs[0]] = {scalar_of(turn, DType::I64)};
  assign(std::span(action.outputs).subspan(1), state);
}

void Execution::assign(std::span<const int> targets, std::span<const int> sources) {
  const auto copy = [&](int source, Register& target) {
    if (&target != &registers_[source]) target = registers_[source];
    if (target.known && !target.data) target.data = tensor(source);
  };
  // A turn of a small loop feels the copies, which only registers that trade places need.
  constexpr size_t kMostCompared = 16;
  bool trade = targets.size() > kMostCompared;
  for (size_t i = 1; i < targets.size() && !trade; ++i) trade = std::ranges::count(targets.first(i), sources[i]) > 0;
  std::vector<Register> values(trade ? targets.size() : 0);
  for (size_t i = 0; i < targets.size(); ++i) copy(sources[i], trade ? values[i] : registers_[targets[i]]);
  for (size_t i = 0; i < values.size(); ++i) registers_[targets[i]] = std::move(values[i]);
}

/// Spares each turn of a loop the upload or the copy of what does not change.
void Execution::make_resident(int reg) {
  std::optional<Data>& data = registers_[reg].data;
  if (!data || type_of(*data).count() <= Constant::kSmall) return;
  const auto* host = std::get_if<HostTensor>(&*data);
  const bool fits = host != nullptr
                        ? runtime_.is_host() && is_row_major(host->shape, host->strides)
                        : std::get<Tensor>(*data).suits_plans() && (runtime_.is_host() || !is_shared(*data));
  if (!fits) {
    Tensor copy = courier_.copy(*data);
    courier_.fence();
    data = std::move(copy);
  }
  if (auto* tensor = std::get_if<Tensor>(&*data)) tensor->stays = tensor->bytes() >= kLeastBytesInPlace;
}

Data Execution::tensor(int reg) const {
  if (reg != kNoRegister) {
    const Register& source = registers_[reg];
    if (source.data) return *source.data;
    if (source.known && source.known->type().count() > Constant::kSmall) model_.require_unchanged();
    if (source.known) return source.known->host().dense();
    if (source.sequence) fail<InputError>("it needs a tensor, but is given a sequence");
  }
  fail<InputError>("it needs a tensor, but is given none");
}

const Sequence& Execution::sequence(int reg) const {
  const Register& source = registers_[reg];
  if (!source.sequence) fail<InputError>("it needs a sequence, but is given ", source.is_empty() ? "none" : "a tensor");
  return *source.sequence;
}

HostTensor Execution::elements(int reg) const {
  if (const ConstantPtr& known = registers_[reg].known) return known->host();
  if (const auto* host = registers_[reg].data ? std::get_if<HostTensor>(&*registers_[reg].data) : nullptr;
      host && is_aligned(*host)) {
    return *host;
  }
  const Data data = tensor(reg);
  const Data* const source = &data;
  const HostTensor host = courier_.read(std::span(&source, 1))[0];
  return is_aligned(host) ? host : HostTensor::copy_of(host, host.data, host.strides);
}

std::optional<int64_t> Execution::integer(std::span<const int> registers, size_t index) const {
  if (index >= registers.size() || registers[index] == kNoRegister) return std::nullopt;
  const HostTensor value = elements(registers[index]);
  if (value.count() != 1 || is_float(value.dtype))
    fail<InputError>("it needs one integer or bool, but is given ", value);
  return load_scalar(value.data, value.dtype).integer;
}

}  // namespace hotgraph::detail
