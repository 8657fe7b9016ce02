#include <algorithm>

#include "base/text.h"
#include "products/untiled.h"
#include "products/window.h"
#include "quantized/args.h"
#include "quantized/select.h"

namespace hotgraph::metal {
namespace {

using op::BlockProduct;
using op::IntegerProduct;

/// Each matrix of a product without a window is a group of a convolution over images of one pixel.
WindowGeometry unit_window(const Problem& problem) {
  const Shape& w = problem.inputs[op::kWeight].shape;
  constexpr WindowGeometry::Axes kOnes{1, 1, 1};
  return {.batch = problem.result.count() / (w[0] * w[1]),
          .in_channels = w[0] * w[2],
          .out_channels = w[0] * w[1],
          .in = kOnes,
          .out = kOnes,
          .size = kOnes,
          .strides = kOnes,
          .dilations = kOnes};
}

IntegerArgs integer_args(const Problem& problem, const WindowProduct& product, bool windowed) {
  const auto has = [&](size_t input) { return optional_input(problem, input) != nullptr; };
  IntegerArgs args{.window = product.window_args(),
                   .matrix_stride = product.geometry.in_channels / product.sizes.matrices,
                   .calibrated = problem.inputs[IntegerProduct::kDataZero].dtype == DType::F32,
                   .has_weight_zero = has(IntegerProduct::kWeightZero),
                   .has_offset = has(IntegerProduct::kOffset),
                   .has_scale = has(IntegerProduct::kScale)};
  if (!windowed) {
    args.window.pixel_stride = args.window.depth;
    args.matrix_stride *= product.sizes.rows;
  }
  return args;
}

/// `encode` takes the encoder, the arguments, and then the buffers of INTEGER_PARAMETERS.
template <class Encode>
Selection accept_integers(std::string name, const IntegerArgs& args, Encode encode) {
  return accept(std::move(name), [args, encode](Encoder& encoder, const Arguments& given) {
    encode(encoder, given, args, given.inputs[op::kData], given.inputs[op::kWeight],
           given.inputs[IntegerProduct::kDataZero], optional_input(given, IntegerProduct::kWeightZero),
           optional_input(given, IntegerProduct::kOffset), optional_input(given, IntegerProduct::kScale));
  });
}

/// Likewise for BLOCK_PARAMETERS.
template <class Encode>
Selection accept_blocks(std::string_view kind, const BlockArgs& args, Encode encode) {
  return accept(cat(args.bits, "-bit ", kind), [args, encode](Encoder& encoder, const Arguments& given) {
    encode(encoder, given, args, given.inputs[op::kData], given.inputs[op::kWeight],
           given.inputs[BlockProduct::kScales], optional_input(given, BlockProduct::kZeros));
  });
}

auto encoding(const TiledProduct& product) {
  return [product](Encoder& encoder, const Arguments& given, const auto&... operands) {
    product.encode(encoder, heavy_places(given), given.scratch, operands...);
  };
}

auto encoding(const MatvecProduct& product) {
  return [product](Encoder& encoder, const Arguments& given, const auto&... operands) {
    product.encode(encoder, heavy_places(given), operands...);
  };
}

}  // namespace

Selection select_calibrate(const Context& context, const Problem& problem) {
  constexpr int64_t kPartElements = 1024, kMostParts = 512;
  const int64_t count = problem.inputs[0].count();
  const CalibrateArgs args{count, narrow(std::min(ceil_div(count, kPartElements), kMostParts))};
  const Teams finding(context.pipeline("quantized/calibrate", "find_reaches"), args.parts, kSimdWidth);
  const Pipeline& join = context.pipeline("quantized/calibrate", "join_reaches");
  Selection selection = accept("calibrate", [finding, &join, args](Encoder& encoder, const Arguments& given) {
    finding.encode(encoder, args, given.inputs[0], given.scratch);
    encoder.dispatch(join, {1, kSimdWidth}, args, given.scratch, given.result);
  });
  selection.kernel->scratch_bytes = size_t{args.parts} * 2 * sizeof(float);
  return selection;
}

Selection select_integer_product(const Context& context, const Problem& problem) {
  if (optional_input(problem, IntegerProduct::kResultZero) != nullptr) return refuse("its kernels do not requantize");
  const auto& [window, epilogue] = std::get<IntegerProduct>(problem.op);
  const WindowProduct product(window ? window_geometry(problem, *window) : unit_window(problem),
                              problem.inputs[op::kWeight].shape[0]);
  if (!product.fits()) return refuse(kTooLarge);
  const ProductSizes& sizes = product.sizes;
  const IntegerArgs args = integer_args(problem, product, window.has_value());
  const OutputArgs output = window ? product.output(problem, epilogue) : heavy_output(problem, epilogue, sizes);

  if (!window && sizes.has_few_rows() && MatvecProduct::fits(sizes)) {
    const MatvecProduct matvec(context.pipeline("quantized/integer", "integer_few_rows"), sizes, output);
    return accept_integers("int8 matvec", args, encoding(matvec));
  }
  if (!product.is_narrow()) {
    if (const auto tiles =
            TiledProduct::choose(context, {.library = "quantized/integer_tiles", .exact = true}, sizes, output)) {
      return accept_integers(cat("int8 ", tiles->name()), args, encoding(*tiles));
    }
  }
  const UntiledProduct direct(context.pipeline("quantized/integer", "integer_direct"), product.direct_args(), sizes);
  const auto encode = [direct, output](Encoder& encoder, const Arguments& given, const auto&... operands) {
    const OutputPlaces places = heavy_places(given);
    direct.encode(encoder, output, places.result, places.bias, places.residual, operands...);
  };
  return untiled(accept_integers("int8 direct", args, encode));
}

Selection select_block_product(const Context& context, const Problem& problem) {
  const auto& product = std::get<BlockProduct>(problem.op);
  const Operand &x = problem.inputs[op::kData], &codes = problem.inputs[op::kWeight];
  const ProductSizes sizes{1, x.count() / x.shape[-1], codes.shape[0], x.shape[-1]};
  if (!MatvecProduct::fits(sizes) || !fit_counts({product.block})) return refuse(kTooLarge);
  const BlockArgs args{.row_bytes = codes.shape[1],
                       .block = FastDivisor(product.block),
                       .blocks = narrow(problem.inputs[BlockProduct::kScales].shape[1]),
                       .bits = narrow(product.bits),
                       .depth = narrow(sizes.depth),
                       .dtype = x.dtype,
                       .has_zeros = optional_input(problem, BlockProduct::kZeros) != nullptr};
  const OutputArgs output = heavy_output(problem, product.epilogue, sizes);

  if (!sizes.has_few_rows()) {
    if (const auto tiles =
            TiledProduct::choose(context, {.library = "quantized/block_tiles", .decodes = true}, sizes, output)) {
      Selection selection = accept_blocks(tiles->name(), args, encoding(*tiles));
      selection.kernel->scratch_bytes = tiles->scratch_bytes();
      return selection;
    }
  }
  const MatvecProduct matvec(context.pipeline("quantized/block", "block_few_rows"), sizes, output);
  return accept_blocks("matvec", args, encoding(matvec));
}

}  // namespace hotgraph::metal
