// A product with a gate, or a convolution with a norm, in the epilogue of Hopper's large tiles. Either is taken only if
// its estimate beats that of the two steps.

#include <algorithm>
#include <array>
#include <optional>

#include "device/selection.h"
#include "hopper/select.h"
#include "products/select.h"

namespace hotgraph::cuda {
namespace {

/// A step that only memory bounds, as measured for Maps and norms.
constexpr double kPassStart = 1500;
constexpr double kPassBytesPerNanosecond = 2600;

std::optional<ColumnFactors> gate_of(const Problem& problem) {
  /// With fewer, the gates would not stay in L1.
  constexpr int64_t kLeastRowsEach = 16;
  const Operand& gate = problem.inputs[op::kFactors];
  const Shape& shape = problem.result.shape;
  const Strides all = broadcast_strides(gate.shape, gate.strides, shape);
  Shape rows = shape.sub(0, shape.size() - 1);
  std::array strides{row_major(rows), all.sub(0, rows.size())};
  simplify_loop(rows, strides);
  const int64_t stride = rows.size() > 1 ? strides[1][0] : 0;
  if (gate.dtype == DType::F64 || all[-1] != 1 || rows.size() > 2 || strides[1][-1] != 0 || rows[-1] < kLeastRowsEach ||
      stride < 0 || stride % 2 != 0 || stride * rows[0] >= FastDivisor::kLimit / 2) {
    return std::nullopt;
  }
  return ColumnFactors{ColumnFactors::Use::Gate, gate.dtype, FastDivisor(rows[-1]), static_cast<int>(stride)};
}

/// `first` is the heavy op as a step of its own, and `whole` the same with the other step's activation.
Selection select_in_epilogue(const Context& context, const Problem& problem, const Op& first, const Op& whole,
                             const ColumnFactors& factors) {
  const auto has_pairs = [&](size_t input) {
    const Operand* vector = optional_input(problem, input);
    return vector == nullptr || aligned_for(*vector, 2);
  };
  const bool gated = factors.use == ColumnFactors::Use::Gate;
  if (problem.result.shape[gated ? -1 : 1] % kFactorColumns != 0 || !has_pairs(op::kBias) || !has_pairs(op::kFactors)) {
    return refuse("the columns do not come in aligned groups");
  }
  const Problem together{whole, problem.inputs, problem.result, problem.precision, problem.tune};
  Offers offers;
  offer_fp8_matmul(context, together, offers, factors);
  if (offers.empty()) offer_hopper_product(context, together, offers, factors);
  if (offers.empty()) return refuse("Hopper's large tiles cannot take it");

  Operand between = problem.result;
  between.dtype = problem.inputs[op::kData].dtype;
  const auto inputs = problem.inputs.first(gated ? op::kResidual : op::kFactors);
  const Offers alone = product_offers(context, {first, inputs, between, problem.precision});
  const size_t bytes = between.bytes() + problem.result.bytes() + (gated ? problem.inputs[op::kResidual].bytes() : 0);
  const double apart = std::ranges::min(alone, {}, &Offer::nanoseconds).nanoseconds + kPassStart +
                       static_cast<double>(bytes) / kPassBytesPerNanosecond;
  if (std::ranges::min(offers, {}, &Offer::nanoseconds).nanoseconds > apart) return refuse("two steps are quicker");
  return quickest_offer(context, together, std::move(offers));
}

}  // namespace

Selection select_gated_product(const Context& context, const Problem& problem) {
  const std::optional<ColumnFactors> gate = gate_of(problem);
  if (!gate) return refuse("the gate is not one row for each of a few samples");
  op::MatMul product = std::get<op::GatedProduct>(problem.op).product;
  product.epilogue.residual_last = false;
  return select_in_epilogue(context, problem, product, product, *gate);
}

Selection select_normed_conv(const Context& context, const Problem& problem) {
  const auto& [conv, norm] = std::get<op::NormedConv>(problem.op);
  op::Conv whole = conv;
  whole.epilogue = {.scale = conv.epilogue.scale, .activation = norm.activation};
  return select_in_epilogue(context, problem, conv, whole, {.use = ColumnFactors::Use::Norm, .epsilon = norm.epsilon});
}

}  // namespace hotgraph::cuda
