#pragma once

#include <string>

#include "cpu/panels.h"

namespace hotgraph::cpu {

/// A Conv's weights [O, C / groups, size...] where they lie.
struct Filters {
  const std::byte* data;
  DType dtype;
  const Strides& strides;
  const Shape& shape;

  /// One tap of all filters, with a row for each input channel and a column for each output channel.
  Block<const void> tap(int64_t index) const {
    const int64_t offset = offset_of(index, shape, strides) * static_cast<int64_t>(size_of(dtype));
    return {data + offset, strides[1], strides[0]};
  }
};

/// What the float32 convolutions share. Each wants the weights in a form of its own, which is made once if they are
/// constant, and otherwise in scratch memory at each launch.
class ConvKernel : public Kernel {
 public:
  void launch(Stream& stream, const Arguments& arguments) const final;

 protected:
  using Pack = std::function<void(const Filters& filters, float* packed)>;

  ConvKernel(Context context, const Problem& problem, const op::Conv& conv, const WindowGeometry& window);

  /// Ends the constructor of a derived class, after its additions to `scratch_`. `pack` fills `count` floats.
  void pack_weights_as(std::string form, int64_t count, Pack pack);
  /// The same, for the usual form: for each group, the panels of a matrix [taps * inputs, outputs].
  void pack_weights_as_panels(int64_t groups);

  virtual void convolve(const float* x, const float* weights, const Output& output, float* scratch) const = 0;

  Context context_;
  WindowGeometry window_;
  ScratchLayout scratch_;

 private:
  /// Applies the epilogue to the sums, on their way to their shuffled places.
  void shuffle(const float* sums, const Output& output) const;

  op::Epilogue epilogue_;
  int64_t shuffle_;
  Operand weights_;
  Pack pack_at_launch_;
  int64_t packed_offset_ = 0, sums_offset_ = 0;
};

std::unique_ptr<Kernel> depthwise_conv(Context context, const Problem& problem, const op::Conv& conv,
                                       const WindowGeometry& window);

/// Null unless Winograd's method applies and pays.
std::unique_ptr<Kernel> winograd_conv(Context context, const Problem& problem, const op::Conv& conv,
                                      const WindowGeometry& window);

}  // namespace hotgraph::cpu
