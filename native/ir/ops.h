#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>

#include "base/shape.h"
#include "ir/decoding.h"
#include "ir/heavy.h"
#include "ir/quantized.h"
#include "ir/recurrence.h"
#include "ir/scalar.h"

// Every op has one result and static shapes. "?" marks an input that may be null. "Kernels see" states the strides
// and types that the passes guarantee to a back end; "dense" means row-major with no gaps. No kernel is asked for an
// empty result, or for an op with an empty input.

namespace hotgraph {

class Constant;
using ConstantPtr = std::shared_ptr<const Constant>;

namespace op {

// ---- Leaves

struct Input {
  int index = 0;
};

struct Const {
  ConstantPtr value;
};

// ---- Views, and Concat, which the planner turns into copies. None of them reaches a back end.

struct Reshape {
  Shape shape;
};

struct Permute {
  Dims order;
};

struct Slice {
  int axis = 0;
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
};

struct Broadcast {
  Shape shape;
};

struct Concat {
  int axis = 0;
};

// ---- Primitives, for every type

/// Elementwise work on inputs that broadcast together. Kernels see inputs that already have the result's shape,
/// and any strides on the inputs and on the result.
struct Map {
  ScalarProgram program;
};

/// int64 0, 1, ..., count - 1. Kernels see a dense result.
struct Iota {
  int64_t count = 0;
};

/// (x). Reduced axes stay, with size 1. Sums of 16-bit floats are kept in float32. Max and Min pass NaN on, and take
/// bool. ArgMax and ArgMin have one axis and give the first best index as int64; a NaN is best.
/// Kernels see any strides on x, and a dense result, which may be stored in another float type than x.
struct Reduce {
  enum class Kind : uint8_t { Sum, Mean, Product, Max, Min, ArgMax, ArgMin };
  Kind kind = Kind::Sum;
  uint32_t axes = 0;  ///< Bit i stands for axis i.
};

/// (x). The inclusive running sum along the last axis. Kernels see dense tensors of one type.
struct Scan {};

/// (x [..., C]) gives, as int64 [..., count], the positions along the last axis of the first `count` elements in sorted
/// order. Equal elements keep their order, and a NaN is larger than any number. Kernels see dense tensors.
struct Sort {
  int64_t count = 0;
  bool descending = false;
};

/// (data, int64 indices). A negative index counts from the end; one out of range is a Fault and is clamped.
/// NumPy's take, or with `elementwise` its take_along_axis, where indices differs from data in shape only on `axis`.
/// Kernels see dense tensors, and a result of data's type.
struct Gather {
  int axis = 0;
  bool elementwise = false;
};

/// (data, int64 indices, updates). A copy of data after NumPy's put_along_axis. indices and updates have one shape,
/// which differs from data's only on `axis`. Updates of one element apply in the order of `axis`. Indices are checked
/// as in Gather. Kernels see dense tensors.
struct Scatter {
  enum class Kind : uint8_t { Replace, Add, Mul, Max, Min };
  int axis = 0;
  Kind kind = Kind::Replace;
};

/// (boxes [B, N, 4], scores [B, C, N], most_overlap [], least_score? []) is greedy non-maximum suppression, on floats.
/// A box is (low y, low x, high y, high x). It gives, as int64 [B, C, count], the boxes that each class keeps, best
/// first, and then -1. A box is kept if its score is above least_score, and its intersection over union with each
/// better box that was kept is not above most_overlap. Kernels see dense tensors, each stored in any float type.
struct Suppress {
  int64_t count = 0;
};

/// (x) gives the same bits as elements of another type of their size. Kernels see dense tensors, stored in their types.
struct Reinterpret {
  DType dtype = DType::F32;
};

/// (x [N, C, H, W], boxes [R, 4] as left, top, right and bottom, int64 images [R]) gives [R, C, height, width]: each
/// box, times `scale`, is cut into bins. Average and LargestTerm take `samples` bilinear samples along each axis of a
/// bin, or with 0 one for each pixel that it spans; Max takes the whole pixels. Images are checked as in Gather.
/// Kernels see x and the result channels-last with no gaps, and dense boxes; all three are float32 or all float64.
struct RegionPool {
  enum class Kind : uint8_t { Average, LargestTerm, Max };
  Kind kind = Kind::Average;
  bool half_pixel = false;  ///< Shifts the boxes by -0.5. Without it, a box is at least one pixel wide and high.
  int64_t height = 1, width = 1, samples = 0;
  float scale = 1;
};

/// (uint64 counter []) gives the counter's value and adds 1 to it, atomically. The counter is a Builder::counter(). A
/// Tick is never folded, and no two are the same op.
struct Tick {};

// ---- Heavy ops. Their main operands (a and b, x and w, q, k and v) reach a kernel in one type, which for floats is
// the back end's compute_type(). If that is a 16-bit float, the result and the residual may each be stored in it or
// in float32; otherwise they have the operands' type. A bias is dense, and float32 if the operands are 16-bit floats.

/// (a [batch..., M, K], b [K, N] or [batch..., K, N], bias? [N], residual?). Kernels see any strides on a and b,
/// except that with b of rank 2 all of a's rows lie one stride apart. The result is dense.
struct MatMul {
  Epilogue epilogue{};
  bool fp8 = false;  ///< Permits for this product what Precision::FP8 permits for all.
};

/// (x [N, C, spatial...], w [O, C / groups, size...], bias? [O], residual?), on floats.
/// Kernels see x and the result channels-last with no gaps, and any strides on w.
///
/// A `shuffle` of r > 1, for two spatial axes and one group, makes the result [N, C', H * r, W * r] with C' = O / r^2:
/// output (i * r + j) * C' + c of pixel (h, w) is channel c of pixel (h * r + i, w * r + j). The bias has O values.
struct Conv {
  Window window;
  int64_t groups = 1;
  Epilogue epilogue{};
  int64_t shuffle = 1;
};

/// (x [N, C, spatial...]). With `ceil_mode` the last window may overhang the padding, provided that it starts before
/// the padding at the end. An average never counts the overhang, and counts padding only with `count_padding`.
/// Kernels see x and the result channels-last with no gaps, in one type.
struct Pool {
  enum class Kind : uint8_t { Max, Average };
  Kind kind = Kind::Max;
  Window window;
  bool ceil_mode = false;
  bool count_padding = false;
};

// ---- Composites. A back end may refuse one for its types or sizes, never for its strides, and it is then replaced
// by its definition in passes/decompose.cpp.

/// (x [..., C], gain?, bias?) over the last axis: LayerNorm, or without `centre` RMSNorm. The gain and the bias are
/// [..., C] and broadcast to x. The variance is taken about the mean, in float32. The activation comes last, and is not
/// Clamp. Kernels see a last stride of 1 on every tensor, a result with no gaps, and float32 gain and bias unless x is
/// float64. x and the result may be stored in different float types.
///
/// With `groups` it is GroupNorm of x [N, spatial..., C]: the statistics are those of one sample and one of that many
/// equal parts of C. The gain and the bias are then [C], and kernels see dense tensors.
struct Norm {
  bool centre = true;
  float epsilon = 0;
  Activation activation = Activation::None;
  int64_t groups = 0;
};

/// (x) over the last axis. A row that is all -inf gives NaN. Kernels see dense tensors, which may be stored in
/// different float types.
struct Softmax {};

/// (q [B, H, S, D], k [B, G, T, D], v [B, G, T, E], mask? [B, H, S, T]) gives softmax(scale * q k' + mask) v, of shape
/// [B, H, S, E]. Head h reads group h / (H / G). With `causal`, query i sees the keys up to i + T - S. The mask is
/// added in float32, so a row whose mask is all the lowest float32 is uniform. A row of scores that is all -inf gives
/// NaN, or zeros with `zero_masked_rows`. Kernels see a last stride of 1 on q, k, v and the result, which has q's type,
/// and a float32 mask with any strides.
struct Attention {
  float scale = 1;
  bool causal = false;
  bool zero_masked_rows = false;
};

// ---- Combined ops. Each stands for two steps, and only once the back end has taken it with its final types and
// strides. So a back end may refuse one for any reason, also that it would be no quicker.

/// (a, b, bias?, residual, gate) gives residual + gate * MatMul(a, b, bias), where the gate broadcasts and the product
/// has no activation. Kernels see what a MatMul's see, and any strides and float type on the gate.
struct GatedProduct {
  MatMul product;
};

/// (x, w, bias?, residual?, gain? [O]) gives the RMSNorm over the channels of a Conv that has neither an activation nor
/// a shuffle. Kernels see what a Conv's see, and a Norm's gain.
struct NormedConv {
  Conv conv;
  Norm norm;
};

/// (x [..., 2, P], gain? [2P], bias? [2P], cos, sin) takes the Norm over the last two axes, and turns each pair (u, v)
/// into (u cos - v sin, v cos + u sin). With `interleaved`, x is [..., P, 2]. The tables broadcast to x. Kernels see
/// a Norm's gain and bias, and any strides and float types on the others.
struct RotatedNorm {
  enum Input : uint8_t { kCos = 3, kSin };
  Norm norm;
  bool interleaved = false;
};

}  // namespace op

using Op =
    std::variant<op::Input, op::Const, op::Reshape, op::Permute, op::Slice, op::Broadcast, op::Concat, op::Map,
                 op::Iota, op::Reduce, op::Scan, op::Sort, op::Gather, op::Scatter, op::MatMul, op::Conv, op::Pool,
                 op::Norm, op::Softmax, op::Attention, op::Lookup, op::Linear, op::CachedAttention, op::Sample,
                 op::Calibrate, op::IntegerProduct, op::BlockProduct, op::Recurrence, op::Tick, op::Suppress,
                 op::Reinterpret, op::RegionPool, op::GatedProduct, op::NormedConv, op::RotatedNorm>;

template <class... Kinds>
bool holds(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}
inline bool is_view(const Op& op) { return holds<op::Reshape, op::Permute, op::Slice, op::Broadcast>(op); }

/// The Map that copies a tensor of this type.
op::Map copy_map(DType dtype);

/// The op with its attributes, for people.
std::string describe(const Op& op);
/// Appends bytes that are equal for two ops exactly when the ops are.
void append_key(std::string& key, const Op& op);

}  // namespace hotgraph
