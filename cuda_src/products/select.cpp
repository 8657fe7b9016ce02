#include "products/select.h"

#include <algorithm>

#include "device/selection.h"
#include "hopper/select.h"
#include "libraries/cublaslt_matmul.h"
#include "products/tuning.h"
#include "tensor_core/select.h"

namespace hotgraph::cuda {
namespace {

/// An offer is timed unless its estimate is over this many times the best one.
constexpr double kWorthTiming = 2;

}  // namespace

Offers product_offers(const Context& context, const Problem& problem) {
  Offers offers;
  // Where FP8 is permitted it is used, so that the error does not depend on a race.
  offer_fp8_matmul(context, problem, offers);
  if (!offers.empty()) return offers;
  offer_tiled_product(context, problem, offers);
  offer_hopper_product(context, problem, offers);
  offer_few_channel_convolution(context, problem, offers);
  offer_cublaslt_matmul(context, problem, offers);
  return offers;
}

Selection quickest_offer(const Context& context, const Problem& problem, Offers offers) {
  std::ranges::stable_sort(offers, {}, &Offer::nanoseconds);
  std::vector<Selection> rivals;
  double limit = 0;
  for (const Offer& offer : offers) {
    if (!rivals.empty() && offer.nanoseconds > limit) break;
    Selection selection = offer.make();
    if (!selection.kernel) continue;
    if (!problem.tune) return selection;
    if (rivals.empty()) limit = kWorthTiming * offer.nanoseconds;
    rivals.push_back(std::move(selection));
  }
  if (rivals.empty()) return refuse("the tiled kernels take floats up to float32, in groups of whole vectors");
  return std::move(rivals.at(quickest_on_device(context, problem, rivals)));
}

Selection select_product(const Context& context, const Problem& problem) {
  return quickest_offer(context, problem, product_offers(context, problem));
}

}  // namespace hotgraph::cuda
