#include "passes/shuffles.h"

#include <array>

#include "base/strides.h"

namespace hotgraph::passes {
namespace {

/// A reshape to `split` and a permutation, which a second reshape ends.
struct Reordering {
  Shape split;
  Dims order;

  Reordering inverse() const { return {split.permuted(order), inverse_order(order)}; }

  /// Equal for two that move the elements alike, however they group the axes.
  std::pair<Shape, Strides> movement() const {
    Shape shape = split.permuted(order);
    std::array<Strides, 2> strides{row_major(shape), row_major(split).permuted(order)};
    simplify_loop(shape, strides);
    return {shape, strides[1]};
  }

  Value apply(Builder& b, Value x, const Shape& shape) const {
    return b.reshape(b.permute(b.reshape(x, split), order), shape);
  }
};

/// How the channels of a deep image [N, C * r^2, H, W] are the pixels of a wide one [N, C, H * r, W * r].
struct Shuffle {
  int64_t factor;
  bool channels_lead;  ///< The deep channels count (c, i, j), as in PyTorch, and not (i, j, c).

  Reordering widening(const Shape& deep) const {
    const int64_t channels = deep[1] / (factor * factor);
    return channels_lead ? Reordering{{deep[0], channels, factor, factor, deep[2], deep[3]}, {0, 1, 4, 2, 5, 3}}
                         : Reordering{{deep[0], factor, factor, channels, deep[2], deep[3]}, {0, 3, 4, 1, 5, 2}};
  }
};

/// The image that a value reorders, if it does, and how.
std::optional<std::pair<Value, Reordering>> reordered_image(Value node) {
  if (!node->is<op::Reshape>() || node->rank() != 4) return std::nullopt;
  const auto* permute = node->inputs[0]->as<op::Permute>();
  Value split = permute != nullptr ? node->inputs[0]->inputs[0] : nullptr;
  if (split == nullptr || !split->is<op::Reshape>() || split->inputs[0]->rank() != 4) return std::nullopt;
  return std::pair{split->inputs[0], Reordering{split->shape, permute->order}};
}

std::optional<Shuffle> as_shuffle(const Reordering& reordering, const Shape& deep, const Shape& wide) {
  const int64_t r = wide[2] / deep[2];
  if (r < 2 || deep[1] % r != 0 || wide != Shape{deep[0], deep[1] / r / r, deep[2] * r, deep[3] * r})
    return std::nullopt;
  for (const Shuffle shuffle : {Shuffle{r, false}, Shuffle{r, true}}) {
    if (shuffle.widening(deep).movement() == reordering.movement()) return shuffle;
  }
  return std::nullopt;
}

const op::Conv* as_plain_conv(Value node) {
  const auto* conv = node->as<op::Conv>();
  return conv != nullptr && conv->groups == 1 && node->rank() == 4 && node->dtype != DType::F64 ? conv : nullptr;
}

}  // namespace

Value absorb_shuffle(Builder& b, Value node) {
  const auto found = reordered_image(node);
  if (!found) return nullptr;
  const auto& [deep, reordering] = *found;
  for (Value link = node; link != deep; link = link->inputs[0]) {
    if (link->inputs[0]->uses != 1) return nullptr;
  }
  if (as_plain_conv(deep) == nullptr || deep->as<op::Conv>()->shuffle != 1) return nullptr;
  const auto shuffle = as_shuffle(reordering, deep->shape, node->shape);
  if (!shuffle) return nullptr;

  op::Conv conv = *deep->as<op::Conv>();
  conv.shuffle = shuffle->factor;
  std::vector<Value> inputs = deep->inputs;
  for (const size_t slot : {op::kWeight, op::kBias}) {
    Value& by_output = inputs[slot];
    if (by_output == nullptr || !shuffle->channels_lead) continue;
    const Shape split{node->shape[1], conv.shuffle * conv.shuffle, by_output->count() / deep->shape[1]};
    by_output = Reordering{split, {1, 0, 2}}.apply(b, by_output, by_output->shape);
  }
  if (Value& residual = inputs[op::kResidual]) residual = reordering.apply(b, residual, node->shape);
  return b.emit(conv, std::move(inputs));
}

Value absorb_unshuffle(Builder& b, Value node) {
  if (as_plain_conv(node) == nullptr || node->as<op::Conv>()->window.dilations != Dims{1, 1}) return nullptr;
  Value deep = node->inputs[op::kData];
  const auto found = reordered_image(deep);
  if (!found) return nullptr;
  const auto& [wide, reordering] = *found;
  const auto shuffle = as_shuffle(reordering.inverse(), deep->shape, wide->shape);
  if (!shuffle) return nullptr;

  op::Conv conv = *node->as<op::Conv>();
  for (Dims* dims : {&conv.window.size, &conv.window.strides, &conv.window.pad_before, &conv.window.pad_after}) {
    for (int64_t& value : *dims) value *= shuffle->factor;
  }
  // Each filter is itself a deep image, and meets the wide image once it is shuffled too.
  Value w = node->inputs[op::kWeight];
  std::vector<Value> inputs = node->inputs;
  inputs[op::kData] = wide;
  inputs[op::kWeight] = shuffle->widening(w->shape).apply(b, w, Shape{w->shape[0], wide->shape[1]} + conv.window.size);
  return b.emit(conv, std::move(inputs));
}

}  // namespace hotgraph::passes
