#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "device/geometry.h"
#include "math/team.h"
#include "products/args.h"

// The host's side of the two main loops that all products share, tile.metal and matvec.metal.

namespace hotgraph::metal {

struct ProductSizes {
  int64_t matrices, rows, columns, depth;

  bool fit() const { return fit_counts({matrices, rows, matrices * columns, depth}); }
  double operations() const { return 2 * static_cast<double>(matrices * rows * columns) * static_cast<double>(depth); }
  /// Whether there is so little to share between rows that tiles would be mostly padding.
  bool has_few_rows() const;
};

/// Dense float32 matrices, one after another, with no epilogue.
OutputArgs plain_output(const ProductSizes& sizes);
/// The dense result of an op with the inputs of op::HeavyInput.
OutputArgs heavy_output(const Problem& problem, const op::Epilogue& epilogue, const ProductSizes& sizes);

struct OutputPlaces {
  Address result, bias{}, residual{};
};
OutputPlaces heavy_places(const Arguments& arguments);

/// A kernel of its own library that has TILE_PARAMETERS.
struct TileKernel {
  std::string_view library;
  DType element = DType::F32;  ///< Of the operands. All but float16 are multiplied as float32.
  bool decodes = false;        ///< An operand comes only in runs of 16.
  bool exact = false;          ///< Its sums are integers, which it keeps only for small tiles and cannot split.
};

class TiledProduct {
 public:
  /// Empty if the GPU allows the kernel too few threads.
  static std::optional<TiledProduct> choose(const Context& context, const TileKernel& kernel, const ProductSizes& sizes,
                                            const OutputArgs& output);

  /// Says which operands have neighbouring rows, and not neighbouring depths, side by side in memory.
  void read_across(bool a, bool b) {
    args_.a_across = a;
    args_.b_across = b;
  }
  /// "64x64 split 2"
  std::string name() const;
  size_t scratch_bytes() const;

  template <class... Parts>
  void encode(Encoder& encoder, const OutputPlaces& places, Address scratch, const Parts&... operands) const {
    const OutputArgs output = join_ != nullptr ? plain_output(sizes_) : output_;
    const Address result = join_ != nullptr ? scratch : places.result;
    TileArgs args = args_;
    for (; args.first_row < sizes_.rows; args.first_row += narrow(rows_per_dispatch_)) {
      encoder.dispatch(*tiles_, grid_from(args.first_row), args, output, result, places.bias, places.residual,
                       operands...);
    }
    if (join_ != nullptr) encode_join(encoder, places, scratch);
  }

 private:
  TiledProduct() = default;
  Grid grid_from(int64_t first_row) const;
  void encode_join(Encoder& encoder, const OutputPlaces& places, Address scratch) const;

  const Pipeline* tiles_ = nullptr;
  const Pipeline* join_ = nullptr;
  ProductSizes sizes_{};
  TileArgs args_{};
  OutputArgs output_{};
  int64_t side_ = 0, rows_per_dispatch_ = 0;
};

inline constexpr const char* kTooFewThreads = "this GPU allows the tiled kernel too few threads";

/// A kernel that has MATVEC_PARAMETERS. It suits any limit on threads.
class MatvecProduct {
 public:
  static bool fits(const ProductSizes& sizes) { return sizes.fit() && fit_counts({items_of(sizes)}); }
  MatvecProduct(const Pipeline& pipeline, const ProductSizes& sizes, const OutputArgs& output,
                int64_t widest_team = kSimdWidth);

  template <class... Parts>
  void encode(Encoder& encoder, const OutputPlaces& places, const Parts&... operands) const {
    encoder.dispatch(*teams_.pipeline, teams_.grid, args_, output_, places.result, places.bias, places.residual,
                     operands...);
  }

 private:
  static int64_t items_of(const ProductSizes& sizes) {
    return sizes.matrices * sizes.rows * ceil_div(sizes.columns, 4);
  }

  Teams teams_;
  MatvecArgs args_;
  OutputArgs output_;
};

}  // namespace hotgraph::metal
