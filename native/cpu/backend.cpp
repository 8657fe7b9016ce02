#include "device/backend.h"

#include <mutex>

#include "base/text.h"
#include "cpu/ceilings.h"
#include "cpu/integer_product.h"
#include "cpu/kernels.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "cpu/stream.h"
#include "hotgraph/detail/process.h"

namespace hotgraph {
namespace cpu {
namespace {

/// Far more than any machine gains from, and few enough that a mistaken count does not exhaust the system's threads.
constexpr int kMostThreads = 1024;

int thread_count(const BackendOptions& options) {
  return std::min(options.threads > 0 ? options.threads : detail::usable_cores(), kMostThreads);
}

std::string describe_machine(const Routines& simd, int threads) {
  return cat(processor_name(), " (", simd.name, ", ", threads, threads == 1 ? " thread)" : " threads)");
}

class TaskList final : public Linked {
 public:
  TaskList(Stream& stream, std::span<const Launch> launches)
      : stream_(stream), launches_(launches.begin(), launches.end()) {}

  void replay() override {
    for (const Launch& launch : launches_) launch.kernel->launch(stream_, launch.arguments);
  }

 private:
  Stream& stream_;
  std::vector<Launch> launches_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : simd_(choose_routines()), threads_(threads), pool_(threads) {}

  std::string description() const override { return describe_machine(simd_, threads_); }
  bool is_host() const override { return true; }
  DType compute_type(DType declared, Precision) const override { return is_half(declared) ? DType::F32 : declared; }

  std::unique_ptr<Buffer> allocate(size_t bytes, Memory) override { return allocate_buffer(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<HostStream>(); }

  Selection select(const Problem& problem) override {
    const Context context{simd_, pool_};
    return std::visit(
        [&](const auto& op) -> Selection {
          if constexpr (requires { select_for_codes(context, problem, op); }) {
            if (Selection special = select_for_codes(context, problem, op); special.kernel) return special;
          }
          if constexpr (requires { cpu::select(context, problem, op); }) {
            return cpu::select(context, problem, op);
          } else {
            return {nullptr, "leaves, views, Concat and combined ops have no kernel"};
          }
        },
        problem.op);
  }

  std::unique_ptr<Linked> link(Stream& stream, std::span<const Launch> launches) override {
    return std::make_unique<TaskList>(stream, launches);
  }

  Ceilings ceilings() override {
    const std::scoped_lock lock(ceilings_mutex_);
    return ceilings_ ? *ceilings_ : ceilings_.emplace(measure_ceilings({simd_, pool_}));
  }

 private:
  const Routines& simd_;
  int threads_;
  ThreadPool pool_;
  std::mutex ceilings_mutex_;
  std::optional<Ceilings> ceilings_;
};

class CpuDriver final : public Driver {
 public:
  std::vector<DeviceInfo> devices(const BackendOptions& options) const override {
    DeviceInfo info{.name = "cpu", .description = processor_name(), .usable = false, .present = true, .reason = {}};
    try {
      info.description = describe_machine(choose_routines(), thread_count(options));
      info.usable = true;
    } catch (const DeviceError& error) {
      info.reason = error.what();
    }
    return {info};
  }

  std::unique_ptr<Backend> open(int, const BackendOptions& options) const override {
    return std::make_unique<CpuBackend>(thread_count(options));
  }
};

}  // namespace
}  // namespace cpu

const Driver& cpu_driver() {
  static const cpu::CpuDriver driver;
  return driver;
}

}  // namespace hotgraph
