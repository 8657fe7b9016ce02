// A convolution of an image with few channels, such as a network's first. A copy stacks the pixels of each column of a
// window, for every row of the result. A whole window then lies in one run of that copy, and neighbours overlap in it,
// so it is several times smaller than the windows written out.

#include <cstring>

#include "base/text.h"
#include "device/packing.h"
#include "hopper/gemm.h"
#include "hopper/select.h"
#include "tensor_core/staging.h"

namespace hotgraph::cuda {
namespace {

/// w [O, C, size...] as [O][width][stacked], where a stack runs over the other taps, and within each over the channels.
Packing pack_stacks(const Operand& w, int64_t stacked) {
  const Dims order = Dims{0, w.rank() - 1} + Dims::axes(w.rank()).sub(2, w.rank() - 1) + Dims{1};
  const Shape shape = w.shape.permuted(order);
  Strides strides = row_major(shape);
  strides[1] = stacked;
  strides[0] = shape[1] * stacked;
  const size_t bytes = static_cast<size_t>(shape[0] * strides[0]) * size_of(w.dtype);
  auto write = [=, dtype = w.dtype](const HostTensor& source, std::byte* destination) {
    const HostTensor narrow = source.converted(dtype);
    std::memset(destination, 0, bytes);
    copy_strided(destination, strides, narrow.data, narrow.strides.permuted(order), shape, size_of(dtype));
  };
  return {op::kWeight, cat("stacks ", w.dtype), bytes, std::move(write)};
}

/// The windows that are one column of those of `g`, at every place along the width that those reach.
WindowGeometry columns_of(WindowGeometry g) {
  g.out[2] = (g.out[2] - 1) * g.strides[2] + g.size[2];
  g.size[2] = g.strides[2] = 1;
  return g;
}

}  // namespace

void offer_few_channel_convolution(const Context& context, const Problem& problem, Offers& offers) {
  const auto* conv = std::get_if<op::Conv>(&problem.op);
  const Operand& w = problem.inputs[op::kWeight];
  if (!context.hopper || conv == nullptr || conv->groups > 1 || !is_half(w.dtype) || !w.constant) return;
  const WindowGeometry g = window_geometry(problem, conv->window);
  if (g.in_channels >= kLeastChannels || g.dilations[2] > 1 || !fits_offsets(g)) return;

  const WindowGeometry columns = columns_of(g);
  const int64_t elements = columns.taps() * g.in_channels;
  const int64_t stacked = packed_row_length(elements);
  const int64_t stacks = g.batch * columns.out_pixels();
  if (stacks * stacked >= FastDivisor::kLimit) return;
  const int64_t line = columns.out[2] * stacked;
  const Operand runs{{w.dtype, {g.batch * g.out[0], g.out[1], g.out[2], g.size[2] * stacked}},
                     {g.out[1] * line, line, g.strides[2] * stacked, 1},
                     kAlignment,
                     true};
  const std::optional<HopperGemm> stated = HopperGemm::of_runs(problem, runs);
  if (!stated) return;

  const auto stack_bytes = static_cast<int>(stacked * static_cast<int64_t>(size_of(w.dtype)));
  const auto bytes = static_cast<size_t>(stacks * stack_bytes);
  const Stager stager = stage_windows(WindowRows(columns, g.in_channels), static_cast<int>(stacks),
                                      static_cast<int>(elements), size_of(w.dtype), stack_bytes);
  const auto make = [=, &context, &w, shared = std::make_shared<HopperGemm>(*stated)](const HopperConfig& config) {
    const HopperGemm gemm = shared->configured(context, config);
    Selection selection = accept(cat(gemm.name(), " staged"), [=](CudaStream& stream, const Arguments& given) {
      stager(stream, given.inputs[op::kData].as<const std::byte>(), given.scratch.as<std::byte>());
      gemm.launch(stream, {given.scratch.as()}, {given.inputs[op::kWeight].as()}, given);
    });
    selection.kernel->scratch_bytes = bytes;
    selection.kernel->packings.push_back(pack_stacks(w, stacked));
    return selection;
  };
  for (const HopperConfig& config : stated->configs(context)) {
    offers.push_back({staging_nanoseconds(bytes) + config.nanoseconds, std::bind_front(make, config)});
  }
}

}  // namespace hotgraph::cuda
