#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>

#include "base/shape.h"
#include "ir/decoding.h"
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

// ---- Heavy ops. Their main operands (a and b, x and w, q, k and v) reach a kernel in one type, which for floats is
// the back end's compute_type(). If that is a 16-bit float, the result and the residual may each be stored in it or
// in float32; otherwise they have the operands' type. A bias is dense, and float32 if the operands are 16-bit floats.

enum class Activation : uint8_t { None, Relu, Clamp, Gelu, GeluTanh, Silu, Sigmoid, Tanh };

/// y = activation(scale * sum + bias + residual), or with `residual_last`, activation(scale * sum + bias) + residual.
/// The bias has one value for each column or channel. The residual has the result's shape and strides.
/// Only floats up to float32 have an epilogue.
struct Epilogue {
  float scale = 1;
  Activation activation = Activation::None;
  float low = 0, high = 0;  ///< For Clamp.
  bool residual_last = false;
};

/// Where MatMul and Conv have their inputs.
enum HeavyInput : uint8_t { kData, kWeight, kBias, kResidual };

/// (a [batch..., M, K], b [K, N] or [batch..., K, N], bias? [N], residual?). Kernels see any strides on a and b,
/// except that with b of rank 2 all of a's rows lie one stride apart. The result is dense.
struct MatMul {
  Epilogue epilogue{};
  bool fp8 = false;  ///< Permits for this product what Precision::FP8 permits for all.
};

/// A window that slides over one to three spatial axes.
struct Window {
  Dims size, strides, dilations, pad_before, pad_after;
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

/// (x [..., C], gain? [C], bias? [C]) over the last axis: LayerNorm, or without `centre` RMSNorm. The variance is
/// taken about the mean, in float32. The activation comes last, and is not Clamp. Kernels see dense tensors, with
/// float32 gain and bias unless x is float64. x and the result may be stored in different float types.
struct Norm {
  bool centre = true;
  float epsilon = 0;
  Activation activation = Activation::None;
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

}  // namespace op

using Op =
    std::variant<op::Input, op::Const, op::Reshape, op::Permute, op::Slice, op::Broadcast, op::Concat, op::Map,
                 op::Iota, op::Reduce, op::Scan, op::Sort, op::Gather, op::Scatter, op::MatMul, op::Conv, op::Pool,
                 op::Norm, op::Softmax, op::Attention, op::Lookup, op::Linear, op::CachedAttention, op::Sample>;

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
