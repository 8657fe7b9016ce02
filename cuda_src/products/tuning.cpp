// Times kernels as a plan would run them: in a graph, one after another, each with weights that are not in L2.

#include "products/tuning.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/text.h"
#include "generated/disk_cache.h"
#include "host/allocator.h"
#include "host/launch.h"
#include "ir/key.h"

namespace hotgraph::cuda {
namespace {

constexpr size_t kSweepBytes = size_t{48} << 20;
constexpr size_t kLongestChain = 12;
/// A chain is shorter where its operands are larger than this together.
constexpr size_t kChainBytes = size_t{256} << 20;
constexpr int kRepeats = 3;
/// A short kernel's time depends on its neighbours, which the estimates allow for and a chain of its own kind does not.
/// So the first rival, which they favour, must lose by the lesser of these.
constexpr float kDoubtMilliseconds = 1e-3F;
constexpr float kDoubtShare = 0.15F;

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

/// The bytes that an operand spans, and where its first element lies among them.
struct Reach {
  size_t bytes = 0, first = 0;
};

Reach reach_of(const Operand& operand) {
  int64_t below = 0, above = 0;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    (operand.strides[axis] < 0 ? below : above) += (operand.shape[axis] - 1) * std::abs(operand.strides[axis]);
  }
  const size_t first = round_up(static_cast<size_t>(below) * size_of(operand.dtype), kAlignment);
  return {first + static_cast<size_t>(above + 1) * size_of(operand.dtype), first};
}

/// Operands for a chain of launches, which share all but their weights.
class Bench {
 public:
  Bench(const std::shared_ptr<const Context>& context, const Problem& problem, std::span<const Selection> rivals)
      : allocator_(std::make_shared<Allocator>(context)), stream_(context, allocator_) {
    std::vector<Reach> reaches;
    for (const Operand& input : problem.inputs) reaches.push_back(input.present ? reach_of(input) : Reach{});
    size_t scratch_bytes = 0;
    for (const Selection& rival : rivals) {
      scratch_bytes = std::max(scratch_bytes, rival.kernel->scratch_bytes);
      for (const Packing& packing : rival.kernel->packings) {
        reaches.at(packing.input).bytes = std::max(reaches.at(packing.input).bytes, packing.bytes);
      }
    }
    sweep_ = noise({2 * kSweepBytes});
    result_ = noise(reach_of(problem.result));
    scratch_ = noise({scratch_bytes});
    std::vector<Address> inputs(reaches.size());
    std::ranges::transform(reaches, inputs.begin(), [&](Reach reach) { return noise(reach); });
    const size_t each = reaches[op::kData].bytes + reaches[op::kWeight].bytes + problem.result.bytes();
    chain_.assign(std::clamp<size_t>(kChainBytes / each, 2, kLongestChain), inputs);
    for (size_t i = 1; i < chain_.size(); ++i) chain_[i][op::kWeight] = noise(reaches[op::kWeight]);
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() { cudaStreamSynchronize(stream_.native()); }

  float milliseconds(const Kernel& kernel) {
    std::vector<Launch> launches;
    launches.reserve(chain_.size());
    for (const std::vector<Address>& inputs : chain_) launches.push_back({&kernel, {inputs, result_, scratch_}});
    const std::unique_ptr<Linked> linked = stream_.link(launches);
    float least = std::numeric_limits<float>::infinity();
    for (int i = 0; i < kRepeats; ++i) {
      // This empties L2, and lasts long enough for the host to queue what follows.
      stream_.copy(sweep_, {sweep_.buffer, kSweepBytes}, kSweepBytes);
      const OwnedEvent start = stamp();
      linked->replay();
      const OwnedEvent end = stamp();
      stream_.wait();
      float elapsed = 0;
      check(cudaEventElapsedTime(&elapsed, start.get(), end.get()), "timing a kernel");
      least = std::min(least, elapsed);
    }
    return least / static_cast<float>(chain_.size());
  }

 private:
  OwnedEvent stamp() const {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "making an event");
    OwnedEvent owned(event);
    check(cudaEventRecord(event, stream_.native()), "recording an event");
    return owned;
  }

  /// Bits that are small numbers in every float type. Zeros would draw less power, and so run faster.
  Address noise(Reach reach) {
    if (reach.bytes == 0) return {};
    const Buffer* buffer = buffers_.emplace_back(allocator_->allocate(reach.bytes, Memory::Device)).get();
    std::vector<uint16_t> words(4093);
    std::ranges::generate(words, [&] {
      seed_ = seed_ * 1664525 + 1013904223;
      return (seed_ >> 16 & 0x8BBF) | 0x2000;
    });
    size_t filled = std::min(reach.bytes, words.size() * sizeof(uint16_t));
    stream_.upload({buffer}, words.data(), filled);
    for (; filled < reach.bytes; filled *= 2) {
      stream_.copy({buffer, filled}, {buffer}, std::min(filled, reach.bytes - filled));
    }
    return {buffer, reach.first};
  }

  std::shared_ptr<Allocator> allocator_;
  CudaStream stream_;
  uint32_t seed_ = 1;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  Address sweep_, result_, scratch_;
  std::vector<std::vector<Address>> chain_;
};

std::string key_of(const Context& context, const Problem& problem, std::span<const Selection> rivals) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, context.index), "reading the GPU's properties");
  std::string key = cat("tuning " HOTGRAPH_VERSION " ", &properties.name[0]);
  add_to_key(key, context.multiprocessors, context.dependent_launch, problem.result.dtype, problem.result.shape);
  append_key(key, problem.op);
  for (const Operand& input : problem.inputs) add_to_key(key, input.dtype, input.shape, input.strides, input.constant);
  for (const Selection& rival : rivals) key += rival.kernel->name;
  return key;
}

}  // namespace

size_t quickest_on_device(const Context& context, const Problem& problem, std::span<const Selection> rivals) {
  if (rivals.size() == 1) return 0;
  const DiskCache disk;
  const std::string key = key_of(context, problem, rivals);
  const std::optional<std::string> remembered = disk.read(key);
  for (size_t i = 0; i < rivals.size(); ++i) {
    if (rivals[i].kernel->name == remembered) return i;
  }

  std::vector<float> times;
  try {
    // The bench is gone before the context is, so it need not own it.
    Bench bench(std::shared_ptr<const Context>(std::shared_ptr<void>(), &context), problem, rivals);
    for (const Selection& rival : rivals) times.push_back(bench.milliseconds(*rival.kernel));
  } catch (const OutOfMemoryError&) {
    return 0;
  }
  times[0] -= std::min(kDoubtMilliseconds, kDoubtShare * times[0]);
  const auto winner = static_cast<size_t>(std::ranges::min_element(times) - times.begin());
  disk.write(key, rivals[winner].kernel->name);
  return winner;
}

}  // namespace hotgraph::cuda
