#include "products/product.h"

#include "base/text.h"

namespace hotgraph::metal {
namespace {

constexpr int64_t kSmallSide = 32, kLargeSide = 64;
/// A few for each core of a middling GPU. Metal does not tell how many cores there are.
constexpr int64_t kEnoughGroups = 64;
/// A multiple of every tile's step, and long enough to be worth the dispatch that joins the splits.
constexpr int64_t kSplitUnit = 256;

int64_t tiles_of(const ProductSizes& sizes, int64_t side) {
  return sizes.matrices * ceil_div(sizes.rows, side) * ceil_div(sizes.columns, side);
}

int64_t side_for(const ProductSizes& sizes) {
  const bool large = std::min(sizes.rows, sizes.columns) > kSmallSide && tiles_of(sizes, kLargeSide) >= kEnoughGroups;
  return large ? kLargeSide : kSmallSide;
}

int64_t split_depth_for(const ProductSizes& sizes, int64_t side) {
  const int64_t splits = std::min(kEnoughGroups / tiles_of(sizes, side), sizes.depth / (2 * kSplitUnit));
  return splits > 1 ? round_up(ceil_div(sizes.depth, splits), kSplitUnit) : sizes.depth;
}

}  // namespace

bool ProductSizes::has_few_rows() const {
  constexpr int64_t kFewRows = 4, kFewSums = 64;
  return rows <= kFewRows || columns <= 4 || rows * columns <= kFewSums;
}

OutputArgs plain_output(const ProductSizes& sizes) {
  OutputArgs output{};
  output.result_type = output.residual_type = DType::F32;
  output.rows = narrow(sizes.rows);
  output.columns = output.row_stride = narrow(sizes.columns);
  output.matrix_stride = sizes.rows * sizes.columns;
  output.run = FastDivisor(sizes.columns);
  return output;
}

OutputArgs heavy_output(const Problem& problem, const op::Epilogue& epilogue, const ProductSizes& sizes) {
  const Operand* residual = optional_input(problem, op::kResidual);
  OutputArgs output = plain_output(sizes);
  output.epilogue = epilogue;
  output.result_type = problem.result.dtype;
  output.has_bias = optional_input(problem, op::kBias) != nullptr;
  output.has_residual = residual != nullptr;
  if (residual != nullptr) output.residual_type = residual->dtype;
  return output;
}

OutputPlaces heavy_places(const Arguments& arguments) {
  return {arguments.result, optional_input(arguments, op::kBias), optional_input(arguments, op::kResidual)};
}

std::optional<TiledProduct> TiledProduct::choose(const Context& context, const TileKernel& kernel,
                                                 const ProductSizes& sizes, const OutputArgs& output) {
  TiledProduct product;
  product.side_ = kernel.exact ? kSmallSide : side_for(sizes);
  const bool half = kernel.element == DType::F16;
  const std::string defines =
      cat("#define TILE_SIDE ", product.side_, "\n#define TILE_RUN ", half || kernel.decodes ? 16 : 8,
          "\n#define TILE_ELEMENT ", half ? "half\n" : "float\n");
  product.tiles_ = &context.pipeline(kernel.library, kernel.library.substr(kernel.library.find('/') + 1), defines);
  if (product.tiles_->max_threads < kTileThreads) return std::nullopt;

  const int64_t split_depth = kernel.exact ? sizes.depth : split_depth_for(sizes, product.side_);
  if (split_depth < sizes.depth) product.join_ = &context.pipeline("products/join", "join_splits");
  product.sizes_ = sizes;
  product.output_ = output;
  product.args_.depth = narrow(sizes.depth);
  product.args_.split_depth = narrow(split_depth);
  product.args_.splits = FastDivisor(ceil_div(sizes.depth, split_depth));
  product.rows_per_dispatch_ =
      product.side_ * units_per_dispatch(ceil_div(sizes.rows, product.side_), sizes.operations());
  return product;
}

std::string TiledProduct::name() const {
  return cat(side_, 'x', side_, join_ != nullptr ? cat(" split ", args_.splits.value) : "");
}

size_t TiledProduct::scratch_bytes() const {
  const int64_t sums = join_ != nullptr ? sizes_.matrices * args_.splits.value * sizes_.rows * sizes_.columns : 0;
  return static_cast<size_t>(sums) * sizeof(float);
}

Grid TiledProduct::grid_from(int64_t first_row) const {
  const int64_t rows = std::min(rows_per_dispatch_, sizes_.rows - first_row);
  return {{ceil_div(sizes_.columns, side_), ceil_div(rows, side_), sizes_.matrices * args_.splits.value}, kTileThreads};
}

void TiledProduct::encode_join(Encoder& encoder, const OutputPlaces& places, Address scratch) const {
  const int64_t fours = ceil_div(sizes_.columns, 4);
  const JoinArgs args{sizes_.matrices * sizes_.rows * fours, extent_of(fours), extent_of(sizes_.rows),
                      args_.splits.value};
  encoder.dispatch(*join_, flat_grid(*join_, args.items), args, output_, places.result, places.bias, places.residual,
                   scratch);
}

MatvecProduct::MatvecProduct(const Pipeline& pipeline, const ProductSizes& sizes, const OutputArgs& output,
                             int64_t widest_team)
    : teams_(pipeline, items_of(sizes), std::min(ceil_div(sizes.depth, kMatvecRun), widest_team)),
      args_{teams_.args, narrow(sizes.depth), FastDivisor(sizes.rows), FastDivisor(ceil_div(sizes.columns, 4))},
      output_(output) {}

}  // namespace hotgraph::metal
