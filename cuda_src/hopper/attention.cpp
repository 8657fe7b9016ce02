#include "hopper/attention.h"

#include "base/text.h"
#include "hopper/select.h"
#include "host/spreading.h"

namespace hotgraph::cuda {
namespace {

bool reads_in_pairs(const Operand& mask) {
  const bool even = (mask.strides[0] | mask.strides[1] | mask.strides[2] | mask.shape[3]) % 2 == 0;
  return even && aligned_for(mask, 2);
}

}  // namespace

Selection select_hopper_attention(const Context& context, const Problem& problem) {
  const auto& attributes = std::get<op::Attention>(problem.op);
  const Operand& q = problem.inputs[0];
  const Operand& k = problem.inputs[1];
  const Operand& v = problem.inputs[2];
  const Operand* mask = optional_input(problem, 3);
  const Operand& result = problem.result;
  const int64_t head_size = std::max(q.shape[3], v.shape[3]);
  const bool narrow = head_size <= 64;
  if (!context.hopper) return refuse("Hopper's kernels need sm_90");
  if (!is_half(q.dtype) || head_size > 128) return refuse("Hopper's attention takes heads of up to 128 16-bit floats");
  if (mask != nullptr ? !narrow || mask->strides[3] != 1 : !(attributes.scale > 0 && attributes.scale < 1e6F)) {
    return refuse("Hopper's attention takes a positive scale, or with heads of up to 64 a mask with dense rows");
  }
  if (attributes.causal && k.shape[2] < q.shape[2]) return refuse("some queries see no key");

  const AttentionFunction chosen =
      narrow ? narrow_attention(q.dtype, mask != nullptr, k.shape[2]) : wide_attention(q.dtype, head_size);
  const int64_t query_tiles = ceil_div(q.shape[2], chosen.queries);
  const int64_t blocks = q.shape[0] * q.shape[1] * query_tiles;
  const bool long_enough = std::min(q.shape[2], k.shape[2]) >= (narrow ? kConsumerQueries : 2 * kTurnKeys);
  if (!long_enough || 2 * blocks < context.multiprocessors || blocks >= FastDivisor::kLimit) {
    return refuse("too few queries or keys for Hopper's attention");
  }
  const auto queries = TensorMap::boxes(q, 2, chosen.queries);
  const auto keys = TensorMap::boxes(k, 2, kTurnKeys);
  const auto values = TensorMap::boxes(v, 2, kTurnKeys);
  if (!queries || !keys || !values || v.shape[3] % 8 != 0 || !TensorMap::boxes(result, 2, 1)) {
    return refuse("Hopper's attention needs rows that are aligned to 16 bytes");
  }

  AttentionArguments prepared{};
  std::copy_n(result.strides.begin(), 3, &prepared.result_strides[0]);
  if (mask != nullptr) std::copy_n(mask->strides.begin(), 3, &prepared.mask_strides[0]);
  prepared.queries = static_cast<int>(q.shape[2]);
  prepared.keys = static_cast<int>(k.shape[2]);
  prepared.value_size = static_cast<int>(v.shape[3]);
  prepared.query_tiles = FastDivisor(query_tiles);
  prepared.heads = FastDivisor(q.shape[1]);
  prepared.heads_per_group = FastDivisor(q.shape[1] / k.shape[1]);
  prepared.scale = attributes.scale;
  prepared.causal = attributes.causal;
  prepared.zero_masked_rows = attributes.zero_masked_rows;
  prepared.mask_in_pairs = mask != nullptr && reads_in_pairs(*mask);
  prepared.shares = static_cast<int>(blocks);
  // Causal shares differ in length, so the GPU deals them out.
  const int64_t launched = narrow || attributes.causal ? blocks : std::min<int64_t>(blocks, context.multiprocessors);
  // Short blocks gain more by starting early than by an even spread.
  const uint64_t most_each = k.shape[2] > 2 * kTurnKeys ? 2 : 0;
  const LaunchShape shape =
      spread(context, {static_cast<unsigned>(launched), chosen.threads, chosen.shared_bytes}, most_each);
  return accept(cat("hopper attention ", q.dtype == DType::F16 ? "f16 " : "bf16 ", chosen.queries, " queries"),
                [=, queries = *queries, keys = *keys, values = *values](CudaStream& stream, const Arguments& given) {
                  AttentionArguments arguments = prepared;
                  arguments.q = queries.at(given.inputs[0].as());
                  arguments.k = keys.at(given.inputs[1].as());
                  arguments.v = values.at(given.inputs[2].as());
                  arguments.mask = optional_input<float>(given, 3);
                  arguments.result = given.result.as<uint16_t>();
                  std::array<void*, 1> parameters{&arguments};
                  launch_untyped(stream, reinterpret_cast<const void*>(chosen.function), shape, parameters.data());
                });
}

}  // namespace hotgraph::cuda
