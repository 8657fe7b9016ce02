#include "compose/movement.h"

#include "compose/basics.h"

namespace hotgraph::compose {
namespace {

/// Pads with elements of x itself, which are gathered by their positions.
Value padded_from_within(Builder& b, Value x, int axis, int64_t before, int64_t after, PadMode mode) {
  x = padded(b, x, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
  before = std::max<int64_t>(before, 0);
  after = std::max<int64_t>(after, 0);
  if (before + after == 0) return x;
  if (x->shape[axis] == 0) fail<InputError>("axis ", axis, " of ", x->type(), " has nothing to pad with");

  const auto last = static_cast<double>(x->shape[axis] - 1);
  Value position = b.sub(b.iota(before + x->shape[axis] + after), static_cast<double>(before));
  if (mode == PadMode::Edge || last == 0) return b.gather(x, clamp(b, position, 0, last), axis);
  if (mode == PadMode::Wrap) return b.gather(x, b.map(ScalarOp::Mod, position, last + 1), axis);
  Value phase = b.map(ScalarOp::Mod, position, 2 * last);
  return b.gather(x, b.map(ScalarOp::Min, {phase, b.sub(2 * last, phase)}), axis);
}

}  // namespace

Value pad(Builder& b, Value x, int axis, int64_t before, int64_t after, PadMode mode, Value fill) {
  for (const int64_t amount : {before, after}) {
    if (amount < -kMaxElements || amount > kMaxElements) fail<InputError>("the pad ", amount, " is too large");
  }
  return mode == PadMode::Constant ? padded(b, x, axis, before, after, fill)
                                   : padded_from_within(b, x, axis, before, after, mode);
}

Value pixel_shuffle(Builder& b, Value x, int64_t block, BlockOrder order) {
  require_rank(x, 4, 4);
  const Shape& in = x->shape;
  if (in[1] % (block * block) != 0)
    fail<InputError>("the channels of ", x->type(), " do not make blocks of ", block, " by ", block);
  const int64_t channels = in[1] / (block * block);
  Value blocks = order == BlockOrder::ChannelsLead
                     ? b.permute(b.reshape(x, {in[0], channels, block, block, in[2], in[3]}), {0, 1, 4, 2, 5, 3})
                     : b.permute(b.reshape(x, {in[0], block, block, channels, in[2], in[3]}), {0, 3, 4, 1, 5, 2});
  return b.reshape(blocks, {in[0], channels, in[2] * block, in[3] * block});
}

Value pixel_unshuffle(Builder& b, Value x, int64_t block, BlockOrder order) {
  require_rank(x, 4, 4);
  const Shape& in = x->shape;
  if (in[2] % block != 0 || in[3] % block != 0)
    fail<InputError>("the pixels of ", x->type(), " do not make blocks of ", block, " by ", block);
  const int64_t height = in[2] / block, width = in[3] / block;
  Value blocks = b.reshape(x, {in[0], in[1], height, block, width, block});
  blocks = b.permute(blocks, order == BlockOrder::ChannelsLead ? Dims{0, 1, 3, 5, 2, 4} : Dims{0, 3, 5, 1, 2, 4});
  return b.reshape(blocks, {in[0], in[1] * block * block, height, width});
}

}  // namespace hotgraph::compose
