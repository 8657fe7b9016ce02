// Conv on channels-last images.
//
// In general it is a BlockedProduct whose rows are output pixels, and whose runs are the stretches of the window that
// are adjacent in memory. No matrix of patches is made: only an image that needs padding is copied, once.

#include "cpu/conv.h"

#include "base/text.h"
#include "cpu/product.h"
#include "cpu/window.h"

namespace hotgraph::cpu {

ConvKernel::ConvKernel(Context context, const Problem& problem, const op::Conv& conv, const WindowGeometry& window)
    : context_(context),
      window_(window),
      epilogue_(conv.epilogue),
      shuffle_(conv.shuffle),
      weights_(problem.inputs[op::kWeight]) {}

void ConvKernel::pack_weights_as(std::string form, int64_t count, Pack pack) {
  if (weights_.constant) {
    packings.push_back({op::kWeight, std::move(form), static_cast<size_t>(count) * sizeof(float),
                        [pack = std::move(pack)](const HostTensor& w, std::byte* destination) {
                          pack({w.data, w.dtype, w.strides, w.shape}, reinterpret_cast<float*>(destination));
                        }});
  } else {
    pack_at_launch_ = std::move(pack);
    packed_offset_ = scratch_.add(count);
  }
  if (shuffle_ > 1) sums_offset_ = scratch_.add(window_.batch * window_.out_pixels() * window_.out_channels);
  scratch_bytes = scratch_.bytes();
}

void ConvKernel::pack_weights_as_panels(int64_t groups) {
  const int64_t count = groups * packed_count(context_.simd, window_.taps() * window_.in_channels / groups,
                                              window_.out_channels / groups);
  const auto pack = [context = context_, groups](const Filters& filters, float* packed) {
    const int64_t width = context.simd.panel_width;
    const int64_t outputs = filters.shape[0] / groups;
    const int64_t inputs = filters.shape[1];
    const int64_t depth = element_count(filters.shape) / filters.shape[0];
    const int64_t panels = ceil_div(outputs, width);
    const int workers = context.pool.workers_for(filters.shape[0] * depth);
    context.pool.run(groups * panels, workers, [&](int64_t panel, int) {
      const int64_t column = panel % panels * width;
      for (int64_t tap = 0; tap * inputs < depth; ++tap) {
        pack_panels(context.simd, packed + (panel * depth + tap * inputs) * width, 0,
                    corner_of(filters.tap(tap), filters.dtype, 0, panel / panels * outputs + column), filters.dtype,
                    inputs, std::min(width, outputs - column));
      }
    });
  };
  pack_weights_as(cat("conv", context_.simd.panel_width, '/', groups), count, pack);
}

void ConvKernel::launch(Stream&, const Arguments& arguments) const {
  const auto* weights = input<float>(arguments, op::kWeight);
  auto* scratch = arguments.scratch.as<float>();
  if (pack_at_launch_) {
    pack_at_launch_({input<std::byte>(arguments, op::kWeight), DType::F32, weights_.strides, weights_.shape},
                    scratch + packed_offset_);
    weights = scratch + packed_offset_;
  }
  const auto* x = input<float>(arguments, op::kData);
  const Output output = output_of(arguments, window_.out_channels / shuffle_, epilogue_);
  if (shuffle_ == 1) return convolve(x, weights, output, scratch);
  convolve(x, weights, {scratch + sums_offset_, window_.out_channels, nullptr, nullptr, {}}, scratch);
  shuffle(scratch + sums_offset_, output);
}

void ConvKernel::shuffle(const float* sums, const Output& output) const {
  // A line of the result takes the same stretch of outputs from each pixel in a line of the sums.
  const int64_t lines = window_.batch * window_.out[1] * shuffle_;
  const int64_t pixels = window_.out[2];
  const int workers = context_.pool.workers_for(lines * pixels * output.stride / 2);
  context_.pool.run_ranges(lines, workers, [&](int64_t first, int64_t last, int) {
    for (int64_t line = first; line < last; ++line) {
      const int64_t column = line % shuffle_ * output.stride;
      Output y = corner_of(output, line * pixels, 0);
      if (y.bias) y.bias += column;
      context_.simd.finish(y, sums + line / shuffle_ * pixels * window_.out_channels + column, window_.out_channels,
                           pixels, output.stride);
    }
  });
}

namespace {

using Axes = WindowGeometry::Axes;

/// The size of the image with as much padding as any window reaches.
Axes padded_size(const WindowGeometry& window) {
  Axes size{};
  for (size_t axis = 0; axis < size.size(); ++axis) {
    const int64_t reach =
        (window.out[axis] - 1) * window.strides[axis] + (window.size[axis] - 1) * window.dilations[axis] + 1;
    size[axis] = std::max(reach, window.pad_before[axis] + window.in[axis]);
  }
  return size;
}

BlockedProduct::Shape product_shape(const WindowGeometry& window, const Axes& image, int64_t groups) {
  const int64_t channels = window.in_channels;
  const Axes steps{image[1] * image[2] * channels, image[2] * channels, channels};
  BlockedProduct::Shape shape{.batch = groups,
                              .rows = {{window.batch, window.out[0], window.out[1], window.out[2]},
                                       {image[0] * steps[0], window.strides[0] * steps[0], window.strides[1] * steps[1],
                                        window.strides[2] * steps[2]}},
                              .runs = {},
                              .columns = window.out_channels / groups};
  const Shape size{window.size[0], window.size[1], window.size[2]};
  const Strides tap_steps{window.dilations[0] * steps[0], window.dilations[1] * steps[1],
                          window.dilations[2] * steps[2]};
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    const int64_t offset = offset_of(tap, size, tap_steps);
    if (tap == 0 || shape.runs.back().offset + shape.runs.back().depth != offset) shape.runs.push_back({offset, 0});
    shape.runs.back().depth += channels / groups;
  }
  return shape;
}

class ProductConv final : public ConvKernel {
 public:
  ProductConv(Context context, const Problem& problem, const op::Conv& conv, const WindowGeometry& window)
      : ConvKernel(context, problem, conv, window),
        image_(padded_size(window)),
        group_inputs_(window.in_channels / conv.groups),
        group_outputs_(window.out_channels / conv.groups),
        group_count_(packed_count(context.simd, window.taps() * group_inputs_, group_outputs_)),
        product_(context, product_shape(window, image_, conv.groups)) {
    name = "conv_gemm";
    if (pads()) scratch_.add(element_count({window.batch, image_[0], image_[1], image_[2], window.in_channels}));
    pack_weights_as_panels(conv.groups);
  }

 private:
  bool pads() const { return image_ != window_.in; }

  /// Threads share the elements and not the lines, since a signal is a single line.
  void pad(const float* x, float* padded) const {
    const int64_t length = image_[2] * window_.in_channels;
    const int64_t margin = window_.pad_before[2] * window_.in_channels;
    const int64_t filled = window_.in[2] * window_.in_channels;
    const int64_t count = window_.batch * image_[0] * image_[1] * length;
    context_.pool.run_ranges(count, context_.pool.workers_for(count / 2), [&](int64_t first, int64_t last, int) {
      for (int64_t line = first / length; line * length < last; ++line) {
        const int64_t image = line / (image_[0] * image_[1]);
        const int64_t d = line / image_[1] % image_[0] - window_.pad_before[0];
        const int64_t h = line % image_[1] - window_.pad_before[1];
        const auto place = [&](int64_t offset) { return padded + std::clamp(line * length + offset, first, last); };
        float* rest = place(0);
        const int64_t inside = place(margin + filled) - place(margin);
        if (d >= 0 && d < window_.in[0] && h >= 0 && h < window_.in[1] && inside > 0) {
          const float* source = x + ((image * window_.in[0] + d) * window_.in[1] + h) * filled;
          std::fill(rest, place(margin), 0.0F);
          rest = std::copy_n(source + std::max<int64_t>(first - line * length - margin, 0), inside, place(margin));
        }
        std::fill(rest, place(length), 0.0F);
      }
    });
  }

  void convolve(const float* x, const float* weights, const Output& output, float* scratch) const override {
    if (pads()) {
      pad(x, scratch);
      x = scratch;
    }
    product_.run(nullptr, [&](int64_t group) {
      return BlockedProduct::Operands{x + group * group_inputs_,
                                      {weights + group * group_count_, 0, 0},
                                      corner_of(output, 0, group * group_outputs_)};
    });
  }

  Axes image_;
  int64_t group_inputs_, group_outputs_;
  int64_t group_count_;  ///< Packed floats.
  BlockedProduct product_;
};

/// One line of a float64 Conv, in plain loops.
void convolve_plainly(const WindowGeometry& window, const Operand& filters, const Arguments& arguments, int64_t line) {
  const int64_t inputs = filters.shape[1];
  const int64_t group_outputs = window.out_channels / (window.in_channels / inputs);
  const auto* x = input<double>(arguments, op::kData);
  for_each_patch<double>(window, x, line, [&](const Patch<double>& patch, const Axes& out) {
    int64_t first_tap = 0;
    for (size_t axis = 0; axis < out.size(); ++axis) {
      first_tap = first_tap * window.size[axis] + taps_within(window, axis, out[axis], 0, window.in[axis]).first;
    }
    double* y = arguments.result.as<double>() + (line * window.out[2] + out[2]) * window.out_channels;
    std::fill_n(y, patch.pixels * window.out_channels, 0.0);
    for_each_tap(patch, [&](int64_t offset, int64_t number) {
      const int64_t tap = first_tap + number;
      const double* w = input<double>(arguments, op::kWeight) + offset_of(tap, filters.shape, filters.strides);
      for (int64_t i = 0; i < patch.pixels * window.out_channels; ++i) {
        const int64_t output = i % window.out_channels;
        const double* pixel =
            patch.x + i / window.out_channels * patch.pixel_step + offset + output / group_outputs * inputs;
        for (int64_t c = 0; c < inputs; ++c) y[i] += pixel[c] * w[output * filters.strides[0] + c * filters.strides[1]];
      }
    });
  });
}

}  // namespace

Selection select(Context context, const Problem& problem, const op::Conv& conv) {
  const WindowGeometry window = window_geometry(problem, conv.window);
  const Operand& filters = problem.inputs[op::kWeight];
  if (filters.dtype == DType::F64) {
    const int workers = context.pool.workers_for(problem.result.count() * window.taps() * filters.shape[1]);
    return kernel_of("conv_plain", [=](Stream&, const Arguments& arguments) {
      context.pool.run(line_count(window), workers,
                       [&](int64_t line, int) { convolve_plainly(window, filters, arguments, line); });
    });
  }
  if (filters.dtype != DType::F32) return {nullptr, "it takes float32 or float64"};
  // With more outputs in a group, they fill the vectors of a product.
  constexpr int64_t kMostRepeats = 4;
  if (conv.groups == window.in_channels && window.out_channels <= (conv.groups > 1 ? kMostRepeats : 1) * conv.groups) {
    return {depthwise_conv(context, problem, conv, window)};
  }
  if (auto kernel = winograd_conv(context, problem, conv, window)) return {std::move(kernel)};
  return {std::make_unique<ProductConv>(context, problem, conv, window)};
}

}  // namespace hotgraph::cpu
