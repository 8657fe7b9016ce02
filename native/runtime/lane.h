#pragma once

#include <condition_variable>
#include <mutex>
#include <variant>

#include "runtime/cancellation.h"
#include "runtime/compiler.h"
#include "runtime/tensor.h"
#include "runtime/watcher.h"

namespace hotgraph::detail {

/// A tensor on either side of the bus.
using Data = std::variant<HostTensor, Tensor>;
const TensorType& type_of(const Data& data);
bool is_shared(const Data& data);

/// What one run at a time needs beyond its plan: a stream, an arena, staging memory, and the plans linked to them.
///
/// On a GPU a plan's inputs and outputs have fixed places, its ports, so that a linked plan serves every run.
class Lane {
 public:
  Lane(std::shared_ptr<Runtime> runtime, bool checks);

  /// Queues the plan on the runtime's stream, in order with all other work on tensors.
  std::vector<Tensor> enqueue(const ExecutablePtr& executable, std::span<const Data* const> inputs);
  /// On a GPU, runs a plan from host memory to host memory on the lane's own stream, beside other lanes. `staged` is
  /// Inputs::are_staged.
  std::vector<HostTensor> round_trip(const ExecutablePtr& executable, std::span<const Data* const> inputs, bool staged);

  /// The same for a segment of a longer run, whose tensors must stay alive until the runtime's stream has followed
  /// stream(), or the host has waited for it.
  std::vector<Tensor> enqueue_apart(const ExecutablePtr& executable, std::span<const Data* const> inputs);
  Stream& stream() const { return *stream_; }
  /// Queues a plan whose inputs are state, at the same addresses in each of its runs. The results lie in the ports,
  /// so the next run overwrites them.
  std::vector<Tensor> run_on_state(const ExecutablePtr& executable, std::span<const Address> state);
  /// Frees the arena and the ports, which the next run makes again.
  void release_memory();
  /// Those of the run which has borrowed it.
  Cancellation cancellation() const { return cancellation_; }
  Watcher* watcher() const { return watcher_; }

 private:
  friend class LanePool;

  struct Ports {
    std::vector<Address> inputs, outputs;
    size_t input_bytes = 0, bytes = 0;
    /// Tells links apart: the plan, and the addresses of the inputs that it reads in place.
    std::string key;
    /// Host memory that serves as ports for this run alone.
    std::vector<std::unique_ptr<Buffer>> borrowed;

    /// The offset of one more port, which place() gives its memory.
    Address add(const TensorType& type);
  };
  struct Link {
    ExecutablePtr executable;
    Schedule schedule;  ///< Holds the addresses that `linked` refers to.
    std::unique_ptr<Linked> linked;
  };
  /// By Ports::key, for one stream. An entry without `linked` is a plan that has run once.
  using Links = Lru<std::string, Link>;

  std::vector<Tensor> run_on_host(const ExecutablePtr& executable, std::span<const Data* const> inputs);
  /// round_trip() under unified memory.
  std::vector<HostTensor> run_in_place(const ExecutablePtr& executable, std::span<const Data* const> inputs);
  void reserve_staging(size_t bytes);
  /// Has the lane's stream follow the runtime's, if it must.
  void catch_up(const Ports& ports);
  void reserve(std::shared_ptr<Block>& block, size_t bytes, const Executable& executable);
  /// Those that are not read in place have only their offsets, until place() gives them memory.
  Ports lay_out_ports(const Executable& executable, std::span<const Data* const> inputs);
  static void place(Ports& ports, const Buffer& memory);
  Ports prepare_ports(const Executable& executable, std::span<const Data* const> inputs);
  bool is_port(Address address) const { return address.buffer == ports_->address().buffer; }
  Tensor port(const TensorType& type, Address address) const {
    return {type, row_major(type.shape), ports_, address.offset};
  }
  void submit(const ExecutablePtr& executable, const Ports& ports, Stream& stream, Links& links);
  std::vector<Tensor> queue(const ExecutablePtr& executable, const Ports& ports);
  void launch(const ExecutablePtr& executable, const Slots& slots, Stream& stream);

  std::shared_ptr<Runtime> runtime_;
  bool checks_;
  Cancellation cancellation_;
  Watcher* watcher_ = nullptr;
  std::unique_ptr<Stream> stream_;
  std::shared_ptr<Block> arena_, ports_;
  std::unique_ptr<Buffer> staging_;
  Schedule schedule_;
  Links own_links_{Compiler::kCachedPlans}, shared_links_{Compiler::kCachedPlans};
  /// Work on the runtime's stream may still use this lane's memory.
  bool behind_ = false;
};

/// Lends lanes, makes them as they are needed, and has a run wait when all are in use. Idle lanes give way.
class LanePool final : public Reclaimable {
 public:
  struct Return {
    LanePool* pool;
    void operator()(Lane* lane) const;
  };
  using Loan = std::unique_ptr<Lane, Return>;

  LanePool(std::shared_ptr<Runtime> runtime, const SessionOptions& options);
  /// One that the runtime's allocator knows of.
  static std::shared_ptr<LanePool> make(const std::shared_ptr<Runtime>& runtime, const SessionOptions& options);
  Loan borrow(Cancellation cancellation = {}, Watcher* watcher = nullptr);
  size_t limit() const { return limit_; }
  void give_way(size_t needed) override;

 private:
  std::shared_ptr<Runtime> runtime_;
  bool checks_;
  size_t limit_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<Lane*> idle_;
};

}  // namespace hotgraph::detail
