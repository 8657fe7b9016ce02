#pragma once

#include "ir/builder.h"

namespace hotgraph::compose {

enum class PadMode : uint8_t { Constant, Reflect, Edge, Wrap };

/// Pads one axis. A negative amount crops. `fill` is the scalar for PadMode::Constant, or null for zero.
Value pad(Builder& b, Value x, int axis, int64_t before, int64_t after, PadMode mode, Value fill);

/// How the channels of an image of blocks are numbered: by (channel, row, column), or by (row, column, channel).
enum class BlockOrder : uint8_t { ChannelsLead, ChannelsTrail };

/// From [N, C * block^2, H, W] to [N, C, H * block, W * block].
Value pixel_shuffle(Builder& b, Value x, int64_t block, BlockOrder order);
Value pixel_unshuffle(Builder& b, Value x, int64_t block, BlockOrder order);

}  // namespace hotgraph::compose
