#include "ir/constant.h"

#include <cstring>
#include <unordered_set>

#include "base/text.h"
#include "ir/key.h"
#include "ir/views.h"

namespace hotgraph {
namespace {

/// A weight that would take more ops than this to recompute is held instead. That bounds the depth of the recursion,
/// and the repeated work where operands are shared.
constexpr int kMaxLoadCost = 64;

/// A few bytes of a file can ask for a constant of any size. Past these many elements, one is refused unless it is in
/// proportion to the data that it is computed from.
constexpr int64_t kMaxUnfoundedWeight = int64_t{1} << 30;
constexpr int64_t kMaxUnfoundedLiteral = int64_t{1} << 26;
constexpr int64_t kMaxGrowth = 64;

/// The elements of the constants that these were folded from in the end, each counted once.
int64_t source_elements(std::span<const ConstantPtr> inputs) {
  std::vector<ConstantPtr> pending(inputs.begin(), inputs.end());
  std::unordered_set<ConstantPtr> seen{nullptr};
  int64_t count = 0;
  while (!pending.empty()) {
    const ConstantPtr constant = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(constant).second) continue;
    if (const auto recipe = constant->recipe()) {
      pending.insert(pending.end(), recipe->operands.begin(), recipe->operands.end());
    } else if (constant->is_weight()) {
      count += constant->type().count();
    }
  }
  return count;
}

void check_growth(std::span<const ConstantPtr> inputs, const TensorType& result, int64_t most_unfounded) {
  if (result.count() <= most_unfounded) return;
  if (const int64_t stored = source_elements(inputs); result.count() / kMaxGrowth > stored) {
    fail<InputError>("the constant ", result, " would be made from only ", stored, " stored elements; past ",
                     most_unfounded, " elements, one may have at most ", kMaxGrowth, " times as many as its sources");
  }
}

HostTensor view_of(const Op& view, HostTensor x, const TensorType& result) {
  auto placement = place_view(view, x.shape, {x.strides, 0});
  if (!placement) {
    x = x.dense();
    placement = Placement{row_major(result.shape), 0};
  }
  return {result, placement->strides, x.data + placement->offset * static_cast<int64_t>(size_of(x.dtype)), x.owner};
}

HostTensor concatenate(int axis, std::span<const HostTensor> parts, const TensorType& result) {
  HostTensor whole = HostTensor::allocate(result);
  whole.strides = dense_strides(result.shape, memory_order(parts[0].shape, parts[0].strides));
  const size_t size = size_of(result.dtype);
  std::byte* next = whole.data;
  for (const HostTensor& part : parts) {
    copy_strided(next, whole.strides, part.data, part.strides, part.shape, size);
    next += static_cast<size_t>(part.shape[axis] * whole.strides[axis]) * size;
  }
  return whole;
}

HostTensor compute(const Evaluator& evaluator, const Op& op, std::span<const ConstantPtr> inputs,
                   const TensorType& result) {
  if (is_view(op)) return view_of(op, inputs[0]->host(), result);
  std::vector<HostTensor> values(inputs.size());
  std::vector<const HostTensor*> operands(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) operands[i] = &(values[i] = inputs[i]->host());
  }
  if (const auto* concat = std::get_if<op::Concat>(&op)) return concatenate(concat->axis, values, result);
  return evaluator(op, operands, result);
}

bool is_uniform(const HostTensor& tensor) {
  if (tensor.count() == 0) return false;
  if (same_strides(tensor.shape, tensor.strides, Dims::filled(tensor.rank(), 0))) return true;
  const size_t size = size_of(tensor.dtype);
  return is_row_major(tensor.shape, tensor.strides) &&
         std::memcmp(tensor.data, tensor.data + size, tensor.bytes() - size) == 0;
}

}  // namespace

std::shared_ptr<Constant> Constant::holding(HostTensor value, bool is_weight) {
  std::shared_ptr<Constant> constant(new Constant);
  constant->type_ = static_cast<const TensorType&>(value);
  constant->is_weight_ = is_weight;
  if (is_uniform(value)) constant->uniform_ = load_scalar(value.data, value.dtype);
  // A small one may go into the key of a warm run, which must not read the model's file.
  constant->value_ = value.count() <= kSmall ? HostTensor::copy_of(value, value.data, value.strides) : std::move(value);
  return constant;
}

ConstantPtr Constant::literal(HostTensor value) { return holding(std::move(value), false); }

ConstantPtr Constant::weight(const TensorType& type, std::function<HostTensor()> load) {
  if (type.count() <= kSmall) return holding(load(), true);
  std::shared_ptr<Constant> constant(new Constant);
  constant->type_ = type;
  constant->is_weight_ = true;
  constant->load_ = std::move(load);
  return constant;
}

void Constant::append_key(std::string& key) const {
  if (uniform_) {
    add_to_key(key, 'u', type_, uniform_->real, uniform_->integer);
  } else if (load_ || (is_weight_ && type_.count() > kSmall)) {
    add_to_key(key, 'w', this);
  } else {
    add_to_key(key, 'v', value_);
  }
}

ConstantPtr Folder::literal(const Op& op, std::span<const ConstantPtr> inputs, const TensorType& result) const {
  check_growth(inputs, result, kMaxUnfoundedLiteral);
  return Constant::literal(compute(evaluator_, op, inputs, result));
}

ConstantPtr Folder::weight(const Op& op, std::span<const ConstantPtr> inputs, const TensorType& result) {
  check_growth(inputs, result, kMaxUnfoundedWeight);
  std::string key;
  append_key(key, op);
  int cost = 1;
  for (const ConstantPtr& input : inputs) {
    add_to_key(key, input != nullptr);
    if (!input) continue;
    input->append_key(key);
    cost += input->load_cost_;
  }

  const std::scoped_lock lock(mutex_);
  if (const auto found = weights_.find(key); found != weights_.end()) return found->second.weight;
  std::vector<ConstantPtr> operands(inputs.begin(), inputs.end());
  std::shared_ptr<Constant> weight;
  if (result.count() <= Constant::kSmall || cost > kMaxLoadCost || (is_view(op) && inputs[0]->uniform())) {
    weight = Constant::holding(compute(evaluator_, op, inputs, result), true);
  } else {
    weight.reset(new Constant);
    weight->type_ = result;
    weight->is_weight_ = true;
    weight->load_ = [evaluator = evaluator_, op, operands, result] { return compute(evaluator, op, operands, result); };
    weight->load_cost_ = cost;
  }
  auto recipe = std::make_shared<const Recipe>(Recipe{op, std::move(operands)});
  weight->recipe_ = recipe;
  weights_.emplace(std::move(key), Derived{weight, std::move(recipe)});
  return weight;
}

std::vector<ConstantPtr> Folder::forget(const ConstantPtr& root) {
  std::vector<ConstantPtr> family{root};
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < family.size(); ++i) {
    std::erase_if(weights_, [&](const auto& entry) {
      const auto& [weight, recipe] = entry.second;
      const bool derived = recipe && std::ranges::find(recipe->operands, family[i]) != recipe->operands.end();
      if (derived) family.push_back(weight);
      return derived;
    });
  }
  return family;
}

ConstantPtr Folder::counter(const void* owner, uint64_t first) {
  std::string key = "counter";
  add_to_key(key, owner);
  const std::scoped_lock lock(mutex_);
  ConstantPtr& counter = weights_[key].weight;
  if (counter) return counter;
  std::shared_ptr<Constant> fresh(new Constant);
  fresh->type_ = {DType::U64, {}};
  fresh->is_weight_ = true;
  fresh->load_ = [first] { return HostTensor::copy_of({DType::U64, {}}, &first, {}); };
  return counter = std::move(fresh);
}

}  // namespace hotgraph
