#include <cstdlib>
#include <utility>

#include "base/text.h"
#include "device/packing.h"
#include "products/product.h"
#include "products/select.h"
#include "products/untiled.h"

namespace hotgraph::metal {
namespace {

/// What every MatMul kernel needs to know.
struct Factors {
  explicit Factors(const Problem& given) : problem(&given) {
    const GemmGeometry g = gemm_geometry(given);
    const bool packed = has_packed_weight(given);
    sizes = {element_count(g.batch), g.m, g.n, g.k};
    args = {{strided_loop(g.batch, g.a_batch), g.a_row, g.a_inner},
            {strided_loop(g.batch, g.b_batch), packed ? packed_row_length(g.k) : g.b_column, packed ? 1 : g.b_inner},
            given.inputs[op::kData].dtype};
  }

  OutputArgs output() const { return heavy_output(*problem, std::get<op::MatMul>(problem->op).epilogue, sizes); }

  Selection accepted(std::string name, LaunchFunction function, size_t scratch_bytes = 0) const {
    Selection selection = accept(std::move(name), std::move(function));
    selection.kernel->scratch_bytes = scratch_bytes;
    if (has_packed_weight(*problem)) selection.kernel->packings = {pack_matmul_weight(problem->inputs[op::kWeight])};
    return selection;
  }

  const Problem* problem;
  ProductSizes sizes{};
  MatMulArgs args{};
};

bool lies_across(const FactorArgs& factor) { return std::abs(factor.row_stride) < std::abs(factor.stride); }

}  // namespace

Selection select_integer_matmul(const Context& context, const Problem& problem) {
  if (is_float(problem.result.dtype)) return refuse("not integers");
  const Factors factors(problem);
  const ProductSizes& sizes = factors.sizes;
  const IntegerMatMulArgs sums{0, problem.result.count(), sizes.depth, extent_of(sizes.columns), extent_of(sizes.rows)};
  const UntiledProduct product(context.pipeline("products/matmul", "matmul_integers"), sums, sizes);
  return untiled(
      factors.accepted("integer matmul", [product, args = factors.args](Encoder& encoder, const Arguments& given) {
        product.encode(encoder, args, given.inputs[op::kData], given.inputs[op::kWeight], given.result);
      }));
}

Selection select_tiled_matmul(const Context& context, const Problem& problem) {
  const Factors factors(problem);
  const MatMulArgs& args = factors.args;
  if (!is_float(args.dtype)) return refuse("not floats");
  if (!factors.sizes.fit()) return refuse(kTooLarge);
  if (factors.sizes.has_few_rows() && MatvecProduct::fits(factors.sizes)) return refuse("too few rows for tiles");
  auto tiles = TiledProduct::choose(context, {"products/matmul_tiles", args.dtype}, factors.sizes, factors.output());
  if (!tiles) return refuse(kTooFewThreads);
  tiles->read_across(lies_across(args.a), lies_across(args.b));
  const auto encode = [product = *tiles, args](Encoder& encoder, const Arguments& given) {
    product.encode(encoder, heavy_places(given), given.scratch, args, given.inputs[op::kData],
                   given.inputs[op::kWeight]);
  };
  return factors.accepted(cat("gemm ", args.dtype, ' ', tiles->name()), encode, tiles->scratch_bytes());
}

Selection select_matvec(const Context& context, const Problem& problem) {
  // Where b's columns lie side by side, it takes several teams in a simdgroup to read whole lines of the cache.
  constexpr int64_t kTeamAcross = 8;
  const Factors factors(problem);
  const MatMulArgs& args = factors.args;
  if (!is_float(args.dtype)) return refuse("not floats");
  if (!MatvecProduct::fits(factors.sizes)) return refuse(kTooLarge);
  const MatvecProduct product(context.pipeline("products/matmul", "matmul_few_rows"), factors.sizes, factors.output(),
                              lies_across(args.b) ? kTeamAcross : int64_t{kSimdWidth});
  return factors.accepted(cat("matvec ", args.dtype), [product, args](Encoder& encoder, const Arguments& given) {
    product.encode(encoder, heavy_places(given), args, given.inputs[op::kData], given.inputs[op::kWeight]);
  });
}

}  // namespace hotgraph::metal
