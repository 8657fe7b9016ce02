// Convolution over two axes with no gather and no simdgroup matrices. A threadgroup makes 8 x 16 pixels, and copies the
// patch of the image that they read into threadgroup memory, a few channels at a time. Each simdgroup has eight
// filters, whose weights all its lanes read together, and each lane four pixels of one column. Bound by the
// multipliers.

#include "products/output.metal"
#include "products/window.metal"

constant constexpr uint kLanePixels = kPatchHeight * kPatchWidth / kSimdWidth;
constant constexpr uint kLineGap = kSimdWidth / kPatchWidth;

struct PatchSums {
  float4 of[kLanePixels][kPatchFilters / 4];
};

/// `under` is what this tap meets for the lane's first pixel, and `gap` how much further on it is for the next.
inline void add_tap(thread PatchSums& sums, threadgroup const float4* under, uint gap, StridedRows<Floats> filters,
                    uint filters_left, uint channel) {
  float4 values[kLanePixels];
  UNROLL for (uint i = 0; i < kLanePixels; ++i) values[i] = under[i * gap];
  UNROLL for (uint f = 0; f < kPatchFilters; ++f) {
    if (f >= filters_left) continue;
    const float4 weights = filters.from(f).run<4>(channel).fours[0];
    UNROLL for (uint i = 0; i < kLanePixels; ++i) sums.of[i][f / 4][f % 4] += dot(values[i], weights);
  }
}

kernel void conv_patches(constant PatchArgs& patches [[buffer(0)]], OUTPUT_PARAMETERS,
                         constant ConvArgs& args [[buffer(5)]], device const uchar* x [[buffer(6)]],
                         device const uchar* w [[buffer(7)]], threadgroup float4* held [[threadgroup(0)]],
                         uint2 group [[threadgroup_position_in_grid]], uint2 threads [[threads_per_threadgroup]],
                         uint index [[thread_index_in_threadgroup]]) {
  constant WindowArgs& window = args.window;
  const Floats image = {x, args.dtype}, weights = {w, args.dtype};
  const uint channels = window.channels.value, height = window.out[1].value, width = window.out[2].value;
  uint batch = patches.first_tile + group.x;
  const uint left = peel(batch, patches.tiles_across) * kPatchWidth;
  const uint top = peel(batch, patches.tiles_down) * kPatchHeight;
  const uint line = index % kSimdWidth / kPatchWidth, column = index % kPatchWidth;
  const uint first_filter = (group.y * threads.x + index) / kSimdWidth * kPatchFilters;
  const uint line_stride = window.strides[1] * patches.width.value;

  PatchSums sums = {};
  for (uint first = 0; first < channels; first += 4 * patches.planes) {
    const uint planes = min(patches.planes, (channels - first + 3) / 4);
    for (uint pixel = index; pixel < patches.pixels.value; pixel += threads.x) {
      uint down = pixel;
      const uint across = peel(down, patches.width) + left * window.strides[2] - window.pad[2];
      down += top * window.strides[1] - window.pad[1];
      const bool inside = down < uint(window.in[1]) && across < uint(window.in[2]);
      const long start = long(ulong((batch * window.in[1] + down) * window.in[2] + across) * channels) + first;
      for (uint p = 0; p < planes; ++p) {
        held[p * patches.pixels.value + pixel] = image.four(start + 4 * p, inside ? channels - first - 4 * p : 0);
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (Tap tap = {0, 0, 0, 0}; tap.index < window.taps; tap = next_tap(window, tap)) {
      const StridedRows<Floats> filters = {weights, long(tap.index * channels), args.filter_stride, 1, channels};
      const uint under = line * line_stride + tap.y * window.dilations[1] * patches.width.value +
                         column * window.strides[2] + tap.x * window.dilations[2];
      for (uint p = 0; p < planes; ++p) {
        add_tap(sums, held + p * patches.pixels.value + under, kLineGap * line_stride, filters.from(first_filter),
                left_of(output_args.columns, first_filter), first + 4 * p);
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

  // One copy of the epilogue serves all the sums, which are picked out so that they can stay in registers.
  NO_UNROLL for (uint turn = 0; turn < 2 * kLanePixels; ++turn) {
    float4 four = sums.of[0][0];
    UNROLL for (uint i = 1; i < 2 * kLanePixels; ++i) {
      if (i == turn) four = sums.of[i / 2][i % 2];
    }
    const uint down = top + line + turn / 2 * kLineGap;
    if (down >= height || left + column >= width) continue;
    OUTPUT.store(0, (batch * height + down) * width + left + column, first_filter + turn % 2 * 4, four);
  }
}
