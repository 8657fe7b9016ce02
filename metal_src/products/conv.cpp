#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "base/text.h"
#include "device/backend.h"
#include "device/packing.h"
#include "products/select.h"
#include "products/untiled.h"
#include "products/window.h"

namespace hotgraph::metal {
namespace {

/// What a kernel's own dispatches are given.
struct ConvPlaces {
  OutputPlaces output;
  Address x, filters, scratch;
};

/// What every Conv kernel needs to know. A depthwise one is taken as a single group.
class Convolution {
 public:
  explicit Convolution(const Problem& problem, bool depthwise = false)
      : conv(std::get<op::Conv>(problem.op)),
        product(window_geometry(problem, conv.window), depthwise ? 1 : conv.groups),
        problem_(problem),
        depthwise_(depthwise) {}

  DType dtype() const { return problem_.inputs[op::kData].dtype; }
  OutputArgs output() const { return product.output(problem_, conv.epilogue, conv.shuffle); }
  ConvArgs args() const {
    const int64_t depth = product.sizes.depth;
    return {product.window_args(), problem_.inputs[op::kWeight].constant ? packed_row_length(depth) : depth, dtype()};
  }

  /// Sees to it that `encode` gets the filters in their packed order.
  Selection accepted(const Context& context, std::string name, std::function<void(Encoder&, const ConvPlaces&)> encode,
                     size_t scratch_bytes = 0) const {
    const Operand& w = problem_.inputs[op::kWeight];
    const Dims order = depthwise_ ? Dims::axes(w.rank()).sub(1, w.rank()) + Dims{0} : channels_last(w.rank());
    const Shape shape = w.shape.permuted(order);
    const Strides strides = w.strides.permuted(order);
    const bool ready = w.constant || is_row_major(shape, strides);
    const Pipeline* arrange = ready ? nullptr : &context.pipeline("products/conv", "arrange_filters");
    const ArrangeArgs arranging{w.count(), strided_loop(shape, strides), w.dtype};
    const size_t offset = round_up(scratch_bytes, kAlignment);

    Selection selection =
        accept(std::move(name), [=, encode = std::move(encode)](Encoder& encoder, const Arguments& given) {
          ConvPlaces places{heavy_places(given), given.inputs[op::kData], given.inputs[op::kWeight], given.scratch};
          if (arrange != nullptr) {
            places.filters = advanced(given.scratch, offset);
            encoder.dispatch(*arrange, flat_grid(*arrange, arranging.count), arranging, given.inputs[op::kWeight],
                             places.filters);
          }
          encode(encoder, places);
        });
    selection.kernel->scratch_bytes = ready ? scratch_bytes : offset + w.bytes();
    if (w.constant) selection.kernel->packings = {depthwise_ ? pack_depthwise_weight(w) : pack_conv_weight(w)};
    return selection;
  }

  /// For dispatches that need no scratch memory, and supply only their first buffer.
  template <class Dispatches>
  Selection accepted_as(const Context& context, std::string_view kind, const Dispatches& dispatches) const {
    return accepted(context, cat(kind, " conv ", dtype()),
                    [dispatches, output = output(), args = args()](Encoder& encoder, const ConvPlaces& at) {
                      dispatches.encode(encoder, output, at.output.result, at.output.bias, at.output.residual, args,
                                        at.x, at.filters);
                    });
  }

  const op::Conv& conv;
  const WindowProduct product;

 private:
  const Problem& problem_;
  bool depthwise_;
};

bool is_depthwise(const Problem& problem) {
  const int64_t groups = std::get<op::Conv>(problem.op).groups;
  return groups > 1 && groups == problem.inputs[op::kData].shape[1] && groups == problem.inputs[op::kWeight].shape[0];
}

Selection select_untiled(const Context& context, const Problem& problem, bool depthwise) {
  const Convolution convolution(problem, depthwise);
  if (!convolution.product.fits()) return refuse(kTooLarge);
  const std::string_view kind = depthwise ? "depthwise" : "direct";
  const UntiledProduct product(context.pipeline("products/conv", cat("conv_", kind)),
                               convolution.product.direct_args(depthwise ? 4 : 1), convolution.product.sizes);
  return untiled(convolution.accepted_as(context, kind, product));
}

/// Half of threadgroup memory, so that a core can hold several threadgroups.
constexpr int64_t kMostPatchFours = 1024;

/// The part of the image that a threadgroup of conv_patches.metal reads.
struct Patch {
  int64_t width, pixels;
};

/// The dispatches of conv_patches.metal. The grid has all the tiles along its first axis.
struct PatchProduct {
  const Pipeline* pipeline;
  Grid grid;
  PatchArgs args;
  int64_t tiles_per_dispatch;

  template <class... Parts>
  void encode(Encoder& encoder, const Parts&... parts) const {
    Grid piece = grid;
    for (PatchArgs cut = args; cut.first_tile < grid.groups.x; cut.first_tile += narrow(piece.groups.x)) {
      piece.groups.x = std::min(tiles_per_dispatch, grid.groups.x - cut.first_tile);
      encoder.dispatch(*pipeline, piece, cut, parts...);
    }
  }
};

std::optional<Patch> patch_for(const Convolution& convolution) {
  const WindowGeometry& g = convolution.product.geometry;
  if (convolution.conv.groups > 1 || convolution.conv.window.size.size() != 2) return std::nullopt;
  if (g.out[1] < kPatchHeight / 2 || g.out[2] < kPatchWidth / 2) return std::nullopt;
  const auto reach = [&](size_t axis, int64_t count) {
    const int64_t last = (count - 1) * g.strides.at(axis) + (g.size.at(axis) - 1) * g.dilations.at(axis);
    return std::min(last, kMostPatchFours) + 1;
  };
  const int64_t width = reach(2, kPatchWidth), pixels = reach(1, kPatchHeight) * width;
  return pixels <= kMostPatchFours ? std::optional(Patch{width, pixels}) : std::nullopt;
}

}  // namespace

Selection select_depthwise_conv(const Context& context, const Problem& problem) {
  return is_depthwise(problem) ? select_untiled(context, problem, true) : refuse("not depthwise");
}

Selection select_tiled_conv(const Context& context, const Problem& problem) {
  const Convolution convolution(problem);
  if (!convolution.product.fits()) return refuse(kTooLarge);
  if (convolution.product.is_narrow()) return refuse("the groups are too narrow for tiles");
  if (convolution.product.sizes.columns <= kPatchFilters && patch_for(convolution))
    return refuse("too few filters for tiles");
  const auto tiles = TiledProduct::choose(context, {"products/conv_tiles", convolution.dtype()},
                                          convolution.product.sizes, convolution.output());
  if (!tiles) return refuse(kTooFewThreads);
  const auto encode = [product = *tiles, args = convolution.args()](Encoder& encoder, const ConvPlaces& at) {
    product.encode(encoder, at.output, at.scratch, args, at.x, at.filters);
  };
  return convolution.accepted(context, cat("conv ", convolution.dtype(), ' ', tiles->name()), encode,
                              tiles->scratch_bytes());
}

Selection select_patch_conv(const Context& context, const Problem& problem) {
  constexpr int64_t kMostPlanes = 4;
  const Convolution convolution(problem);
  if (!convolution.product.fits()) return refuse(kTooLarge);
  const std::optional<Patch> patch = patch_for(convolution);
  if (!patch) return refuse("patches need one group, two axes and a small window");

  const WindowGeometry& g = convolution.product.geometry;
  const Pipeline& pipeline = context.pipeline("products/conv_patches", "conv_patches");
  const int64_t across = ceil_div(g.out[2], kPatchWidth), down = ceil_div(g.out[1], kPatchHeight);
  const int64_t planes = std::min({kMostPatchFours / patch->pixels, kMostPlanes, ceil_div(g.in_channels, 4)});
  const int64_t lanes = ceil_div(g.out_channels, kPatchFilters) * kSimdWidth;
  const int64_t threads = std::min<int64_t>(lanes, pipeline.threads(kTileThreads));
  const Grid grid{{g.batch * down * across, ceil_div(lanes, threads)},
                  threads,
                  static_cast<size_t>(planes * patch->pixels) * 4 * sizeof(float)};
  const PatchArgs patches{FastDivisor(across),        FastDivisor(down), FastDivisor(patch->width),
                          FastDivisor(patch->pixels), narrow(planes),    0};
  const int64_t tiles_per_dispatch = units_per_dispatch(grid.groups.x, convolution.product.sizes.operations());
  return convolution.accepted_as(context, "patch", PatchProduct{&pipeline, grid, patches, tiles_per_dispatch});
}

Selection select_direct_conv(const Context& context, const Problem& problem) {
  // It is far too slow to be worth timing against those.
  if (is_depthwise(problem) || select_tiled_conv(context, problem).kernel) return refuse("another kernel suits it");
  return select_untiled(context, problem, false);
}

}  // namespace hotgraph::metal
