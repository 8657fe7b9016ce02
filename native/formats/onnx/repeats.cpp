#include "formats/onnx/repeats.h"

#include "ir/key.h"

namespace hotgraph::onnx {
namespace {

bool is_small(const Constant& constant) { return constant.type().count() <= Constant::kSmall; }

/// False for a kind of attribute that arithmetic on shapes does not have.
bool add_attribute(std::string& key, const AttributeProto& attribute) {
  key += attribute.name;
  add_to_key(key, '\0', static_cast<uint8_t>(attribute.type));
  switch (attribute.type) {
    case AttributeProto::Int: add_to_key(key, attribute.integer); return true;
    case AttributeProto::Ints:
      add_to_key(key, attribute.integers.size());
      for (const int64_t integer : attribute.integers) add_to_key(key, integer);
      return true;
    case AttributeProto::Tensor:
      if (!attribute.tensor || !attribute.tensor->value) return false;
      attribute.tensor->value->append_key(key);
      return true;
    default: return false;
  }
}

}  // namespace

Value& Repeats::slot_of(const Constant& constant) {
  key_ = constant.is_weight() ? 'w' : 'l';
  constant.append_key(key_);
  return values_[key_];
}

Value Repeats::constant(const ConstantPtr& constant) {
  if (!is_small(*constant)) return builder_.constant(constant);
  Value& slot = slot_of(*constant);
  return slot ? slot : slot = builder_.constant(constant);
}

bool Repeats::make_step_key(const Operator& row, const Call& call) {
  if (call.output_count() != 1 || row.draws) return false;
  key_ = 's';
  for (size_t i = 0; i < call.input_count(); ++i) {
    Value input = call.optional(i);
    if (input && row.by_shape.contains(i)) {
      add_to_key(key_, 't', input->type());
    } else if (!input || input->is<op::Const>()) {
      add_to_key(key_, 'v', input);
    } else {
      return false;
    }
  }
  add_to_key(key_, '.', &row, call.opset);
  return std::ranges::all_of(call.node.attributes,
                             [&](const auto& attribute) { return add_attribute(key_, attribute); });
}

Value Repeats::lower(const Operator& row, const Call& call) {
  if (!make_step_key(row, call)) return row.lower(builder_, call);
  Value& earlier = values_[key_];
  if (earlier) return earlier;
  Value result = row.lower(builder_, call);
  const auto* leaf = result ? result->as<op::Const>() : nullptr;
  if (!leaf) return result;  // A step of the plan names each node that it comes from.
  if (!is_small(*leaf->value)) return earlier = result;
  Value& slot = slot_of(*leaf->value);
  return earlier = slot ? slot : slot = result;
}

}  // namespace hotgraph::onnx
