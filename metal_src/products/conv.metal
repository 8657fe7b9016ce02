// Convolutions whose groups are too narrow for tiles. Threads share nothing, so the cache bounds them.

#include "products/output.metal"
#include "products/window.metal"

#define DIRECT_PARAMETERS                                                                              \
  constant DirectArgs &direct [[buffer(0)]], OUTPUT_PARAMETERS, constant ConvArgs &args [[buffer(5)]], \
      device const uchar *x [[buffer(6)]], device const uchar *w [[buffer(7)]],                        \
      uint first [[thread_position_in_grid]], uint threads [[threads_per_grid]]

/// A thread makes four channels of one pixel, from weights that lie as [taps][channels].
kernel void conv_depthwise(DIRECT_PARAMETERS) {
  const Floats image = {x, args.dtype}, weights = {w, args.dtype};
  for (long item = direct.first + first; item < direct.end; item += threads) {
    const DirectItem at = direct_item(direct, item);
    const uint channel = 4 * at.column, count = output_args.columns - channel;
    const WindowRow<Floats> row = window_row(image, args.window, channel, at.pixel);
    float4 sums = float4(0.0f);
    for (Tap tap = {0, 0, 0, 0}; tap.index < args.window.taps; tap = next_tap(args.window, tap)) {
      long index;
      if (!row.find(tap, index)) continue;
      sums = fma(image.four(index, count), weights.four(long(tap.index) * output_args.columns + channel, count), sums);
    }
    OUTPUT.store(0, at.pixel, channel, sums);
  }
}

/// A thread makes one element.
kernel void conv_direct(DIRECT_PARAMETERS) {
  const Floats image = {x, args.dtype}, filters = {w, args.dtype};
  for (long item = direct.first + first; item < direct.end; item += threads) {
    const DirectItem at = direct_item(direct, item);
    const float sum = window_dot<float>(window_row(image, args.window, at.group * args.window.channels.value, at.pixel),
                                        filters, (at.group * output_args.columns + at.column) * args.filter_stride);
    OUTPUT.store(at.group, at.pixel, at.column, float4(sum), 1);
  }
}

/// Gives weights that are not constant the order in which constant ones are packed.
kernel void arrange_filters(constant ArrangeArgs& args [[buffer(0)]], device const uchar* w [[buffer(1)]],
                            device uchar* arranged [[buffer(2)]], uint first [[thread_position_in_grid]],
                            uint threads [[threads_per_grid]]) {
  for (long i = first; i < args.count; i += threads) {
    store_float(arranged, args.dtype, i, load_float(w, args.dtype, offset_in(args.source, i)));
  }
}
