// States a MatMul or a Conv as the tiled GEMM, with a copy into scratch memory for an operand that it cannot read.

#include "tensor_core/gemm.h"

#include "base/text.h"
#include "device/packing.h"
#include "host/spreading.h"
#include "tensor_core/select.h"
#include "tensor_core/staging.h"

namespace hotgraph::cuda {
namespace {

/// Keeps the kernel's 32-bit counts, and their sums with a tile, from overflowing.
constexpr int64_t kMaxCount = int64_t{1} << 30;

std::optional<Math> math_for(const Problem& problem) {
  switch (problem.inputs[op::kData].dtype) {
    case DType::F16: return Math::F16;
    case DType::BF16: return Math::BF16;
    case DType::F32: return problem.precision == Precision::TF32 ? Math::TF32 : Math::F32;
    default: return std::nullopt;
  }
}

Operand permuted(Operand operand, const Dims& order) {
  operand.shape = operand.shape.permuted(order);
  operand.strides = operand.strides.permuted(order);
  return operand;
}

bool takes_fours(const Problem& problem, const ResultRows& rows) {
  const Operand* residual = optional_input(problem, op::kResidual);
  return rows.pitch % 4 == 0 && aligned_for(problem.result, 4) && (residual == nullptr || aligned_for(*residual, 4));
}

/// A GEMM while it is being stated.
class Gemm {
 public:
  Gemm(const Problem& problem, Math math, const op::Epilogue& epilogue, const ResultRows& rows, int64_t m, int64_t n,
       int64_t k, int64_t batch)
      : math_(math), batch_(batch) {
    const Operand* bias = optional_input(problem, op::kBias);
    const Operand* residual = optional_input(problem, op::kResidual);
    arguments.m = static_cast<int>(m);
    arguments.n = static_cast<int>(n);
    arguments.row_bytes = static_cast<int>(round_up(k * element_bytes(math), kChunkBytes));
    arguments.inner_batch = FastDivisor(batch);
    arguments.result_rows = rows;
    arguments.result_batch = m * n;
    arguments.result_type = problem.result.dtype;
    arguments.residual_type = residual != nullptr ? residual->dtype : DType::F32;
    arguments.constant_bias = bias != nullptr && bias->constant;
    arguments.vector_epilogue = n % 4 == 0 && takes_fours(problem, rows);
    arguments.epilogue = epilogue;
  }

  /// Rows that lie `row_bytes` apart, in matrices that follow one another.
  GemmOperand dense(int64_t rows, int64_t row_bytes) const {
    return {nullptr, row_bytes, rows * row_bytes * arguments.inner_batch.value, rows * row_bytes};
  }

  void pack_weight(Packing packing, int64_t k) {
    packing_ = std::move(packing);
    arguments.b = dense(arguments.n, packed_row_length(k) * element_bytes(math_));
    arguments.constant_b = true;
  }

  /// Has input `index` copied into scratch memory first.
  void stage(size_t index, Stager stager, int64_t matrices) {
    const int64_t rows = index == op::kData ? arguments.m : arguments.n;
    (index == op::kData ? arguments.a : arguments.b) = dense(rows, arguments.row_bytes);
    staged_.at(index) = {std::move(stager), scratch_bytes_};
    scratch_bytes_ += round_up(static_cast<size_t>(matrices * rows * arguments.row_bytes), kAlignment);
  }

  std::vector<GemmConfig> configs(const Context& context) const {
    return gemm_configs(context, math_, windowed, arguments, batch_);
  }
  size_t staged_bytes() const { return scratch_bytes_; }

  Selection make(const Context& context, const GemmConfig& config) const {
    GemmArguments prepared = arguments;
    const LaunchShape shape = spread(context, configure(prepared, config, batch_));
    const GemmFunction function = gemm_function(math_, config.tile, windowed);
    const Tile& tile = kTiles.at(config.tile);
    const std::array names{"f16", "bf16", "tf32", "f32"};
    std::string name =
        cat(windowed ? "conv " : "gemm ", names.at(static_cast<size_t>(math_)), ' ', tile.rows, 'x', tile.columns,
            config.splits > 1 ? cat(" split ", config.splits) : "", scratch_bytes_ > 0 ? " staged" : "");

    Selection selection = accept(
        std::move(name), [function, shape, staged = staged_, prepared](CudaStream& stream, const Arguments& given) {
          const auto operand = [&](size_t index) {
            const auto* source = given.inputs[index].as<const std::byte>();
            const auto& [stager, offset] = staged.at(index);
            if (!stager) return source;
            stager(stream, source, given.scratch.as<std::byte>() + offset);
            return given.scratch.as<const std::byte>() + offset;
          };
          GemmArguments arguments = prepared;
          arguments.a.data = operand(op::kData);
          arguments.b.data = operand(op::kWeight);
          arguments.bias = optional_input<float>(given, op::kBias);
          arguments.residual = optional_input(given, op::kResidual);
          arguments.result = given.result.as();
          launch(stream, function, shape, arguments);
        });
    selection.kernel->scratch_bytes = scratch_bytes_;
    if (packing_) selection.kernel->packings.push_back(*packing_);
    return selection;
  }

  GemmArguments arguments{};
  bool windowed = false;

 private:
  struct Staged {
    Stager stager;
    size_t offset = 0;
  };

  Math math_;
  int64_t batch_;
  std::array<Staged, 2> staged_;
  size_t scratch_bytes_ = 0;
  std::optional<Packing> packing_;
};

bool fits_counts(int64_t m, int64_t n, int64_t k, int64_t batch) {
  return std::max({m, n, 4 * k}) < kMaxCount && batch * ceil_div(m, 32) * ceil_div(n, 32) < kMaxCount;
}

/// The operand where it lies, if its rows are whole, aligned chunks. `batch` has two strides.
std::optional<GemmOperand> in_place(const Operand& operand, int64_t k, int64_t inner, int64_t row,
                                    const Strides& batch) {
  const auto size = static_cast<int64_t>(size_of(operand.dtype));
  const GemmOperand strides{nullptr, row * size, batch[0] * size, batch[1] * size};
  const bool chunked = (k * size | strides.row | strides.outer | strides.inner) % kChunkBytes == 0;
  return inner == 1 && chunked && operand.alignment >= kChunkBytes ? std::optional(strides) : std::nullopt;
}

std::optional<Gemm> of_matmul(const Problem& problem) {
  const auto math = math_for(problem);
  if (!math) return std::nullopt;
  const GemmGeometry g = gemm_geometry(problem);
  const int64_t batch = element_count(g.batch);
  if (!fits_counts(g.m, g.n, g.k, batch)) return std::nullopt;
  Gemm gemm(problem, *math, std::get<op::MatMul>(problem.op).epilogue, ResultRows(g.n), g.m, g.n, g.k, batch);

  // The kernel steps through two batch axes: the last one, and all the others where they can be joined.
  const int64_t inner_batch = g.batch.empty() ? 1 : g.batch[-1];
  gemm.arguments.inner_batch = FastDivisor(inner_batch);
  const auto read = [&](size_t index, const Operand& rows, int64_t inner, int64_t row, const Strides& batch_strides) {
    auto joined = reshaped_strides(g.batch, batch_strides, {batch / inner_batch, inner_batch});
    if (joined && batch == inner_batch) (*joined)[0] = 0;
    if (joined && inner_batch == 1) (*joined)[1] = 0;
    if (const auto operand = joined ? in_place(rows, g.k, inner, row, *joined) : std::nullopt) {
      (index == op::kData ? gemm.arguments.a : gemm.arguments.b) = *operand;
    } else {
      gemm.stage(index, stage_strided(rows, rows.rank() - 1, gemm.arguments.row_bytes), batch);
    }
  };
  read(op::kData, problem.inputs[op::kData], g.a_inner, g.a_row, g.a_batch);
  const Operand& b = problem.inputs[op::kWeight];
  if (has_packed_weight(problem)) {
    gemm.pack_weight(pack_matmul_weight(b), g.k);
  } else {
    Dims transposed = Dims::axes(b.rank());
    std::swap(transposed[-1], transposed[-2]);
    read(op::kWeight, permuted(b, transposed), g.b_inner, g.b_column, g.b_batch);
  }
  return gemm;
}

std::optional<Gemm> of_convolution(const Problem& problem) {
  const auto math = math_for(problem);
  if (!math) return std::nullopt;
  const auto& conv = std::get<op::Conv>(problem.op);
  const Operand& x = problem.inputs[op::kData];
  const Operand& w = problem.inputs[op::kWeight];
  const WindowGeometry g = window_geometry(problem, conv.window);
  const int64_t channels = g.in_channels / conv.groups;
  const int64_t group_bytes = channels * element_bytes(*math);
  const int64_t m = g.batch * g.out_pixels();
  const int64_t n = g.out_channels / conv.groups;
  const int64_t k = g.taps() * channels;
  const bool chunked = group_bytes % kChunkBytes == 0;
  if (conv.groups > 1 && !chunked) return std::nullopt;
  if (conv.groups > 1 && x.alignment < kChunkBytes) return std::nullopt;
  if (!fits_counts(m, n, k, conv.groups) || !fits_offsets(g)) return std::nullopt;

  // Each group is one entry of the batch.
  Gemm gemm(problem, *math, conv.epilogue, ResultRows(g, conv.shuffle), m, n, k, conv.groups);
  GemmArguments& arguments = gemm.arguments;
  arguments.result_batch = arguments.bias_batch = n;
  arguments.window = WindowRows(g, channels);
  arguments.a = {nullptr, group_bytes * conv.groups, 0, group_bytes};
  const bool readable = chunked && x.alignment >= kChunkBytes;
  if (!readable) {
    gemm.stage(op::kData,
               stage_windows(arguments.window, arguments.m, static_cast<int>(k), size_of(x.dtype), arguments.row_bytes),
               1);
  }
  if (w.constant) {
    gemm.pack_weight(pack_conv_weight(w), k);
  } else {
    gemm.stage(op::kWeight, stage_strided(permuted(w, channels_last(w.rank())), 1, arguments.row_bytes), conv.groups);
  }
  gemm.windowed = readable && !is_pointwise(g);
  return gemm;
}

}  // namespace

WindowRows::WindowRows(const WindowGeometry& geometry, int64_t group_channels)
    : channels(group_channels), pixel_stride(static_cast<int>(geometry.in_channels)) {
  for (size_t axis = 0; axis < 3; ++axis) {
    in[axis] = static_cast<int>(geometry.in.at(axis));
    strides[axis] = static_cast<int>(geometry.strides.at(axis));
    dilations[axis] = static_cast<int>(geometry.dilations.at(axis));
    pad[axis] = static_cast<int>(geometry.pad_before.at(axis));
    out[axis] = FastDivisor(geometry.out.at(axis));
    size[axis] = FastDivisor(geometry.size.at(axis));
  }
}

bool fits_offsets(const WindowGeometry& geometry) {
  const WindowGeometry& g = geometry;
  double reach = static_cast<double>(g.batch * g.in_channels);
  for (size_t axis = 0; axis < 3; ++axis) {
    reach *= static_cast<double>(g.in.at(axis) + g.pad_before.at(axis) + g.pad_after.at(axis));
  }
  return reach < 2.0 * kMaxCount;
}

void offer_tiled_product(const Context& context, const Problem& problem, Offers& offers) {
  std::optional<Gemm> stated = holds<op::Conv>(problem.op) ? of_convolution(problem) : of_matmul(problem);
  if (!stated) return;
  const auto gemm = std::make_shared<const Gemm>(std::move(*stated));
  const double staging = gemm->staged_bytes() > 0 ? staging_nanoseconds(gemm->staged_bytes()) : 0;
  for (const GemmConfig& config : gemm->configs(context)) {
    offers.push_back({staging + config.nanoseconds, [&context, gemm, config] { return gemm->make(context, config); }});
  }
}

}  // namespace hotgraph::cuda
