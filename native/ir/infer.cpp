#include "ir/infer.h"

#include <numeric>

#include "base/text.h"
#include "ir/constant.h"

namespace hotgraph {
namespace {

/// Far above any real window, and low enough that sums and products of two attributes cannot overflow.
constexpr int64_t kMaxWindowValue = int64_t{1} << 30;

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) fail<InputError>(message...);
}

bool admits(ScalarOpInfo::Takes takes, DType dtype) {
  switch (takes) {
    case ScalarOpInfo::Takes::Number: return dtype != DType::Bool;
    case ScalarOpInfo::Takes::Float: return is_float(dtype);
    case ScalarOpInfo::Takes::Bits: return !is_float(dtype);
    case ScalarOpInfo::Takes::Any: break;
  }
  return true;
}

void check_instruction(const ScalarProgram& program, size_t index) {
  const Instruction& instruction = program[index];
  const ScalarOpInfo& info = info_of(instruction.op);
  for (int i = 0; i < info.arity; ++i) require(instruction.operands.at(i) < index, info.name, " reads a later value");
  if (info.arity == 0 || instruction.op == ScalarOp::Cast) return;

  const auto type_of = [&](int i) { return program[instruction.operands.at(i)].type; };
  const int first = instruction.op == ScalarOp::Where ? 1 : 0;
  require(first == 0 || type_of(0) == DType::Bool, "where needs a bool condition, not ", type_of(0));
  const DType dtype = type_of(first);
  require(type_of(info.arity - 1) == dtype, info.name, " needs operands of one type, not ", dtype, " and ",
          type_of(info.arity - 1));
  require(admits(info.takes, dtype), info.name, " is not defined for ", dtype);
  require(instruction.type == (info.gives == ScalarOpInfo::Gives::Bool ? DType::Bool : dtype), info.name,
          " cannot give ", instruction.type);
}

Shape slide(const Shape& x, int64_t channels, const op::Window& window, bool ceil_mode) {
  const int spatial = x.size() - 2;
  require(spatial >= 1, "a window needs a batch, a channel and a spatial axis, but the input is ", x);
  if (spatial > 3) fail<UnsupportedError>("a window has at most 3 spatial axes, but the input is ", x);
  const auto check = [&](std::string_view name, const Dims& dims, int64_t least) {
    const auto in_range = [&](int64_t value) { return value >= least && value <= kMaxWindowValue; };
    require(dims.size() == spatial && std::ranges::all_of(dims, in_range), "the window's ", name, ' ', dims,
            " cannot apply to an input of shape ", x);
  };
  check("size", window.size, 1);
  check("strides", window.strides, 1);
  check("dilations", window.dilations, 1);
  check("padding", window.pad_before, 0);
  check("padding", window.pad_after, 0);

  Shape result{x[0], channels};
  for (int i = 0; i < spatial; ++i) {
    const int64_t stride = window.strides[i];
    const int64_t reach = (window.size[i] - 1) * window.dilations[i] + 1;
    const int64_t start_limit = x[i + 2] + window.pad_before[i];
    const int64_t room = start_limit + window.pad_after[i] - reach + (ceil_mode ? stride - 1 : 0);
    require(room >= 0, "the input ", x, " is smaller than the window ", window.size);
    const int64_t last = room / stride;
    result.push_back(ceil_mode && last * stride >= start_limit ? last : last + 1);
  }
  return result;
}

class Inference {
 public:
  Inference(std::span<const Value> inputs, FloatTypes floats) : inputs_(inputs), floats_(floats) {}

  TensorType operator()(const op::Input& /*op*/) const { fail<Error>("an input's type cannot be inferred"); }
  TensorType operator()(const op::Const& op) const { return op.value->type(); }
  TensorType operator()(const op::Iota& op) const { return {DType::I64, {op.count}}; }

  TensorType operator()(const op::Reshape& op) const {
    require(element_count(op.shape) == x().count(), "cannot reshape ", x().shape, " to ", op.shape);
    return {x().dtype, op.shape};
  }

  TensorType operator()(const op::Permute& op) const {
    const Dims axes = Dims::axes(x().rank());
    require(std::ranges::is_permutation(op.order, axes), op.order, " is not an order of the axes of ", x().shape);
    return {x().dtype, x().shape.permuted(op.order)};
  }

  TensorType operator()(const op::Slice& op) const {
    TensorType result = x();
    const int64_t extent = result.shape[axis(op.axis)];
    const bool starts_inside = op.start >= 0 && op.start < extent;
    const auto ends_inside = [&] {
      return op.step > 0 ? op.count - 1 <= (extent - 1 - op.start) / op.step : op.count - 1 <= -(op.start / op.step);
    };
    require(op.count == 0 || (op.count > 0 && op.step != 0 && starts_inside && ends_inside()), "cannot take ", op.count,
            " elements from ", op.start, " in steps of ", op.step, " on axis ", op.axis, " of ", x().shape);
    result.shape[op.axis] = op.count;
    return result;
  }

  TensorType operator()(const op::Broadcast& op) const {
    require(broadcast_shapes(x().shape, op.shape) == op.shape, "cannot broadcast ", x().shape, " to ", op.shape);
    return {x().dtype, op.shape};
  }

  TensorType operator()(const op::Concat& op) const {
    TensorType result = x();
    for (size_t i = 1; i < inputs_.size(); ++i) {
      require(same_type(in(i), x()) && same_off_axis(in(i), x(), op.axis), "cannot concatenate ", x(), " and ", in(i),
              " on axis ", op.axis);
      result.shape[op.axis] += in(i).shape[op.axis];
      result.count();
    }
    return result;
  }

  TensorType operator()(const op::Map& op) const {
    require(!op.program.empty(), "a Map has no program");
    for (size_t i = 0; i < op.program.size(); ++i) {
      const Instruction& instruction = op.program[i];
      if (instruction.op == ScalarOp::Input) {
        require(same_type(in(instruction.operands[0]).dtype, instruction.type), "a Map reads ",
                in(instruction.operands[0]), " as ", instruction.type);
      }
      check_instruction(op.program, i);
    }
    TensorType result{op.program.back().type, {}};
    for (size_t i = 0; i < inputs_.size(); ++i) result.shape = broadcast_shapes(result.shape, in(i).shape);
    return result;
  }

  TensorType operator()(const op::Reduce& op) const {
    using Kind = op::Reduce::Kind;
    require(op.axes >> x().rank() == 0, "a reduction names an axis that ", x().shape, " does not have");
    require(x().dtype != DType::Bool || op.kind >= Kind::Max, "cannot sum or multiply bool");
    TensorType result = x();
    for (int i = 0; i < result.rank(); ++i) {
      if ((op.axes >> i & 1) != 0) result.shape[i] = 1;
    }
    if (op.kind == Kind::ArgMax || op.kind == Kind::ArgMin) result.dtype = DType::I64;
    return result;
  }

  TensorType operator()(const op::Scan& /*op*/) const {
    require(x().rank() > 0 && x().dtype != DType::Bool, "cannot take a running sum of ", x());
    return x();
  }

  TensorType operator()(const op::Sort& op) const {
    require(x().rank() > 0 && op.count >= 0 && op.count <= x().shape[-1], "cannot take the first ", op.count,
            " of each row of ", x());
    return {DType::I64, x().shape.sub(0, x().rank() - 1) + Shape{op.count}};
  }

  TensorType operator()(const op::Gather& op) const {
    const TensorType& indices = in(1);
    require(indices.dtype == DType::I64, "indices must be int64, not ", indices.dtype);
    if (op.elementwise) {
      require(same_off_axis(indices, x(), op.axis), "indices ", indices.shape, " do not fit data ", x().shape);
      return {x().dtype, indices.shape};
    }
    return {x().dtype, x().shape.sub(0, axis(op.axis)) + indices.shape + x().shape.sub(op.axis + 1, x().rank())};
  }

  TensorType operator()(const op::Scatter& op) const {
    require(in(1).dtype == DType::I64 && same_off_axis(in(1), x(), op.axis) && in(2).shape == in(1).shape &&
                same_type(in(2), x()),
            "cannot scatter ", in(2), " at ", in(1), " into ", x());
    return x();
  }

  TensorType operator()(const op::MatMul& /*op*/) const {
    const TensorType& a = x();
    const TensorType& b = in(op::kWeight);
    const int rank = a.rank();
    require(rank >= 2 && a.dtype == b.dtype && a.dtype != DType::Bool &&
                (b.rank() == 2 || (b.rank() == rank && a.shape.sub(0, rank - 2) == b.shape.sub(0, rank - 2))) &&
                a.shape[-1] == b.shape[-2],
            "cannot multiply ", a, " by ", b);
    TensorType result = a;
    result.shape[-1] = b.shape[-1];
    return with_epilogue(result, b.shape[-1]);
  }

  TensorType operator()(const op::Conv& op) const {
    const TensorType& w = in(op::kWeight);
    require(is_float(x().dtype) && w.dtype == x().dtype && w.rank() == x().rank() && w.rank() >= 3 && op.groups > 0 &&
                x().shape[1] % op.groups == 0 && x().shape[1] / op.groups == w.shape[1] &&
                w.shape[0] % op.groups == 0 && w.shape.sub(2, w.rank()) == op.window.size,
            "cannot convolve ", x(), " with weights ", w, " in ", op.groups, op.groups == 1 ? " group" : " groups");
    // Kernels keep a table of the taps.
    constexpr int64_t kMaxTaps = 1 << 20;
    require(element_count(op.window.size) <= kMaxTaps, "the filters ", w, " have more than ", kMaxTaps, " taps");
    Shape shape = slide(x().shape, w.shape[0], op.window, false);
    if (const int64_t r = op.shuffle; r != 1) {
      require(r > 1 && w.rank() == 4 && op.groups == 1 && shape[1] % (r * r) == 0, "cannot shuffle ", shape, " by ", r);
      shape = {shape[0], shape[1] / (r * r), shape[2] * r, shape[3] * r};
    }
    return with_epilogue({x().dtype, shape}, w.shape[0]);
  }

  TensorType operator()(const op::Pool& op) const {
    require(x().rank() >= 3 && (op.kind == op::Pool::Kind::Max ? x().dtype != DType::Bool : is_float(x().dtype)),
            "cannot pool ", x());
    return {x().dtype, slide(x().shape, x().shape[1], op.window, op.ceil_mode)};
  }

  TensorType operator()(const op::Norm& op) const {
    require(x().rank() > 0 && is_float(x().dtype), "cannot normalize ", x());
    require(op.groups == 0 || (op.groups > 0 && x().rank() >= 2 && x().shape[-1] % op.groups == 0), "the channels of ",
            x(), " do not make ", op.groups, " groups");
    for (const auto& [i, name] : {std::pair{size_t{1}, "gain"}, std::pair{size_t{2}, "bias"}}) {
      if (!has(i) || in(i).rank() <= 1 || op.groups > 0) {
        check_vector(i, name, x().shape[-1]);
      } else {
        require(is_float(in(i).dtype) && in(i).shape[-1] == x().shape[-1] &&
                    broadcast_shapes(in(i).shape, x().shape) == x().shape,
                "the ", name, ' ', in(i), " does not fit ", x());
      }
    }
    return x();
  }

  TensorType operator()(const op::Softmax& /*op*/) const {
    require(x().rank() > 0 && is_float(x().dtype), "cannot take the softmax of ", x());
    return x();
  }

  TensorType operator()(const op::Attention& /*op*/) const {
    const Shape& q = x().shape;
    const Shape& k = in(1).shape;
    const Shape& v = in(2).shape;
    require(is_float(x().dtype) && in(1).dtype == x().dtype && in(2).dtype == x().dtype && q.size() == 4 &&
                k.size() == 4 && v.size() == 4 && k.sub(0, 3) == v.sub(0, 3) && q[0] == k[0] && q[3] == k[3] &&
                k[1] > 0 && q[1] % k[1] == 0,
            "queries ", x(), ", keys ", in(1), " and values ", in(2), " do not fit together");
    const Shape scores{q[0], q[1], q[2], k[2]};
    if (has(3)) require(is_float(in(3).dtype) && in(3).shape == scores, "the mask ", in(3), " does not fit ", scores);
    return {x().dtype, {q[0], q[1], q[2], v[3]}};
  }

  TensorType operator()(const op::Lookup& op) const {
    require(in(1).dtype == DType::I64 && in(1).rank() == 1, "ids must be a vector of int64, not ", in(1));
    return {DType::F32, {in(1).shape[0], matrix(0, op.format)[1]}};
  }

  TensorType operator()(const op::Linear& op) const {
    using op::Linear;
    require(x().dtype == DType::F32 && x().rank() == 2, "cannot project ", x());
    require(has(Linear::kFirstPart) && inputs_.size() <= Linear::kFirstPart + Linear::kMaxParts,
            "too many or too few matrices");
    Dims rows;
    for (size_t i = Linear::kFirstPart; i < inputs_.size(); ++i) {
      const Shape shape = matrix(i, op.formats.at(i - Linear::kFirstPart));
      require(shape[1] == x().shape[1], "cannot project ", x(), " with a matrix of shape ", shape);
      rows.push_back(shape[0]);
    }
    const bool gated = op.gate != op::Activation::None;
    require(!gated || (rows == Dims{rows[0], rows[0]} && !has(Linear::kBias)),
            "a gate needs two matrices alike and no bias");
    check_vector(Linear::kGain, "gain", x().shape[1]);
    const int64_t columns = gated ? rows[0] : std::accumulate(rows.begin(), rows.end(), int64_t{0});
    return with_epilogue({DType::F32, {x().shape[0], columns}}, columns);
  }

  TensorType operator()(const op::CachedAttention& /*op*/) const {
    using op::CachedAttention;
    const Shape& q = x().shape;
    const Shape& k = in(CachedAttention::kKeys).shape;
    const TensorType& cache = in(CachedAttention::kCache);
    require(x().dtype == DType::F32 && q.size() == 3 && k.size() == 3 && in(CachedAttention::kValues).shape == k &&
                q[0] == k[0] && q[2] == k[2] && k[1] > 0 && q[1] % k[1] == 0 && cache.rank() == 4 &&
                cache.shape == Shape{2, k[1], cache.shape[2], k[2]} &&
                2 * in(CachedAttention::kFrequencies).count() <= q[2],
            "queries ", x(), ", keys ", k, " and the cache ", cache, " do not fit together");
    if (q[2] % 8 != 0 || q[2] > 256)
      fail<UnsupportedError>("a head size must be a multiple of 8 up to 256, not ", q[2]);
    check_vector(CachedAttention::kQueryGain, "query gain", q[2]);
    check_vector(CachedAttention::kKeyGain, "key gain", q[2]);
    return x();
  }

  TensorType operator()(const op::Sample& /*op*/) const {
    require(x().dtype == DType::F32 && x().rank() == 1, "cannot sample from ", x());
    require(in(op::Sample::kSettings).bytes() == sizeof(op::SampleSettings),
            "the sampling settings have the wrong size");
    return {DType::I64, {1}};
  }

  TensorType operator()(const op::Recurrence& op) const {
    using op::Recurrence;
    const TensorType& weights = in(Recurrence::kWeights);
    require(is_float(x().dtype) && !is_half(x().dtype) && weights.dtype == x().dtype && x().rank() == 3 &&
                weights.rank() == 2 && weights.shape[0] == x().shape[2] &&
                weights.shape[0] == op.gates() * weights.shape[1],
            "recurrent weights ", weights, " do not fit the projected input ", x());
    const int64_t batch = x().shape[1];
    const int64_t size = weights.shape[1];
    check_optional(Recurrence::kHidden, "hidden state", {x().dtype, {batch, size}});
    check_optional(Recurrence::kCell, "cell state", {x().dtype, {batch, size}});
    check_optional(Recurrence::kBias, "bias", {x().dtype, {size}});
    check_optional(Recurrence::kPeepholes, "peepholes", {x().dtype, {3 * size}});
    check_optional(Recurrence::kLengths, "lengths", {DType::I64, {batch}});
    return {x().dtype, {x().shape[0] + op.states(), batch, size}};
  }

  TensorType operator()(const op::Suppress& op) const {
    const TensorType& scores = in(1);
    require(is_float(x().dtype) && is_float(scores.dtype) && scores.rank() == 3 &&
                x().shape == Shape{scores.shape[0], scores.shape[2], 4},
            "boxes of ", x(), " do not fit scores of ", scores);
    return {DType::I64, {scores.shape[0], scores.shape[1], op.count}};
  }

  TensorType operator()(const op::Reinterpret& op) const {
    require(size_of(op.dtype) == size_of(x().dtype), "cannot read the bits of ", x(), " as ", op.dtype);
    return {op.dtype, x().shape};
  }

  TensorType operator()(const op::RegionPool& op) const {
    const TensorType& boxes = in(1);
    require(is_float(x().dtype) && x().rank() == 4 && is_float(boxes.dtype) && boxes.rank() == 2 &&
                boxes.shape[1] == 4 && in(2) == TensorType{DType::I64, {boxes.shape[0]}},
            "cannot pool the boxes ", boxes, " of the images ", in(2), " from ", x());
    return {x().dtype, {boxes.shape[0], x().shape[1], op.height, op.width}};
  }

  TensorType operator()(const op::Tick& /*op*/) const {
    require(x() == TensorType{DType::U64, {}}, x(), " is not a counter");
    return x();
  }

  TensorType operator()(const op::Calibrate& /*op*/) const {
    require(x().dtype == DType::F32, "cannot calibrate ", x());
    return {DType::F32, {2}};
  }

  TensorType operator()(const op::IntegerProduct& op) const {
    using op::IntegerProduct;
    const Shape& w = in(op::kWeight).shape;
    const TensorType& zero = in(IntegerProduct::kDataZero);
    require(x().dtype == DType::U8 && in(op::kWeight).dtype == DType::I8 && w.size() == 3 && w[0] > 0 &&
                x().rank() >= 2 && (zero == TensorType{DType::U8, {}} || zero == TensorType{DType::F32, {2}}),
            "an integer product cannot take ", x(), " and ", in(op::kWeight));
    TensorType result{has(IntegerProduct::kScale) ? DType::F32 : DType::I32, x().shape};
    const int64_t columns = op.window ? w[0] * w[1] : w[1];
    if (op.window) {
      result.shape = slide(x().shape, columns, *op.window, false);
      require(x().shape[1] % w[0] == 0 && element_count(op.window->size + Shape{x().shape[1] / w[0]}) == w[2],
              "cannot convolve ", x(), " with ", w[0], " groups of filters of ", w[2], " weights");
    } else {
      result.shape[-1] = columns;
      require(x().shape[-1] == w[2] && element_count(x().shape.sub(0, x().rank() - 1)) % w[0] == 0, "cannot multiply ",
              x(), " by matrices of ", w[2], " rows");
    }
    check_optional(IntegerProduct::kWeightZero, "weights' zero point", {DType::I8, {columns}});
    check_optional(IntegerProduct::kOffset, "offset", {DType::I32, {columns}});
    check_optional(IntegerProduct::kScale, "scale", {DType::F32, {columns}});
    result = with_epilogue(result, columns);
    if (!has(IntegerProduct::kResultZero)) return result;
    check_optional(IntegerProduct::kResultZero, "result's zero point", {DType::U8, {}});
    require(has(IntegerProduct::kScale) && !has(op::kResidual), "a product that rounds needs a scale and no residual");
    return {DType::U8, result.shape};
  }

  TensorType operator()(const op::BlockProduct& op) const {
    const TensorType& codes = in(op::kWeight);
    require((op.bits == 2 || op.bits == 4 || op.bits == 8) && op.block > 0 && op.block % 16 == 0 &&
                is_float(x().dtype) && x().rank() >= 2 && codes.dtype == DType::U8 && codes.rank() == 2 &&
                codes.shape[1] * 8 / op.bits == round_up(x().shape[-1], op.block),
            "cannot multiply ", x(), " by ", codes, " in blocks of ", op.block, " codes of ", op.bits, " bits");
    const TensorType blocks{DType::F32, {codes.shape[0], ceil_div(x().shape[-1], op.block)}};
    require(in(op::BlockProduct::kScales) == blocks, "the scales are not ", blocks);
    check_optional(op::BlockProduct::kZeros, "zero point", blocks);
    TensorType result = x();
    result.shape[-1] = codes.shape[0];
    return with_epilogue(result, codes.shape[0]);
  }

  TensorType operator()(const op::GatedProduct& op) const {
    const TensorType result = (*this)(op.product);
    require(has(op::kResidual), "a gated product needs a residual");
    check_broadcast(op::kFactors, "gate", result);
    return result;
  }

  TensorType operator()(const op::NormedConv& op) const {
    const TensorType result = (*this)(op.conv);
    check_vector(op::kFactors, "gain", result.shape[1]);
    return result;
  }

  TensorType operator()(const op::RotatedNorm& op) const {
    require(x().rank() >= 2 && is_float(x().dtype) && x().shape[op.interleaved ? -1 : -2] == 2, x(), " has no pairs");
    check_vector(1, "gain", x().shape[-2] * x().shape[-1]);
    check_vector(2, "bias", x().shape[-2] * x().shape[-1]);
    check_broadcast(op::RotatedNorm::kCos, "cosine", x());
    check_broadcast(op::RotatedNorm::kSin, "sine", x());
    return x();
  }

  bool same_type(DType a, DType b) const {
    return a == b || (floats_ == FloatTypes::Interchangeable && is_float(a) && is_float(b));
  }

 private:
  bool has(size_t i) const { return i < inputs_.size() && inputs_[i] != nullptr; }
  const TensorType& in(size_t i) const {
    if (!has(i)) fail<InputError>("operand ", i, " is missing");
    return inputs_[i]->type();
  }
  const TensorType& x() const { return in(0); }
  int axis(int axis) const {
    require(axis >= 0, "axis ", axis, " is not normalized");
    return normalize_axis(axis, x().rank());
  }
  bool same_type(const TensorType& a, const TensorType& b) const { return same_type(a.dtype, b.dtype); }
  bool same_off_axis(TensorType a, const TensorType& b, int free_axis) const {
    if (a.rank() != b.rank()) return false;
    a.shape[axis(free_axis)] = b.shape[axis(free_axis)];
    return a.shape == b.shape;
  }
  /// The rows and columns of a stored matrix.
  Shape matrix(size_t i, Quant format) const {
    const TensorType& stored = in(i);
    require(inputs_[i]->is<op::Const>() && stored.rank() == 2 && stored.shape[1] % info_of(format).block_bytes == 0 &&
                (format == Quant::None ? is_float(stored.dtype) : stored.dtype == DType::U8),
            stored, " is not a constant matrix in the format ", info_of(format).name);
    return {stored.shape[0], columns_of(format, stored.shape[1])};
  }
  void check_optional(size_t i, std::string_view name, const TensorType& type) const {
    if (has(i)) require(in(i) == type, "the ", name, " is ", in(i), ", expected ", type);
  }
  void check_vector(size_t i, std::string_view name, int64_t size) const {
    if (!has(i)) return;
    require(is_float(in(i).dtype) && in(i).shape == Shape{size}, "the ", name, " is ", in(i), ", expected ", size,
            " floats");
  }
  void check_broadcast(size_t i, std::string_view name, const TensorType& to) const {
    require(is_float(in(i).dtype) && broadcast_shapes(in(i).shape, to.shape) == to.shape, "the ", name, ' ', in(i),
            " does not fit ", to);
  }
  TensorType with_epilogue(const TensorType& result, int64_t columns) const {
    check_vector(op::kBias, "bias", columns);
    if (has(op::kResidual)) {
      const TensorType& residual = in(op::kResidual);
      require(same_type(residual, result) && residual.shape == result.shape, "the residual is ", residual,
              ", expected ", result);
    }
    return result;
  }

  std::span<const Value> inputs_;
  FloatTypes floats_;
};

void verify_node(const Node& node, FloatTypes floats) {
  for (const Value input : node.inputs) {
    require(input == nullptr || (input->index >= 0 && input->index < node.index), "it reads a later node");
  }
  if (node.is<op::Input>()) return;
  const Inference inference(node.inputs, floats);
  TensorType expected = std::visit(inference, node.op);
  // A fused Map keeps its shape even where a constant that it has absorbed was what gave it.
  if (node.is<op::Map>()) expected.shape = broadcast_shapes(expected.shape, node.shape);
  const bool dtype_fits =
      is_view(node.op) ? expected.dtype == node.dtype : inference.same_type(expected.dtype, node.dtype);
  require(dtype_fits && expected.shape == node.shape, "it is ", node.type(), ", expected ", expected);
}

}  // namespace

TensorType infer(const Op& op, std::span<const Value> inputs, FloatTypes floats) {
  return std::visit(Inference(inputs, floats), op);
}

void verify(const Graph& graph, FloatTypes floats) {
  for (const Value node : graph.order()) {
    try {
      verify_node(*node, floats);
    } catch (const InputError& error) {
      fail<Error>("the graph is malformed at %", node->index, " (", describe(node->op), "): ", error.what());
    }
  }
}

}  // namespace hotgraph
