#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/backend.h"
#include "device/effort.h"
#include "ir/graph.h"
#include "plan/arena.h"
#include "plan/overwrites.h"

namespace hotgraph {

/// Where a tensor lies, in terms that hold for every run.
struct Location {
  enum class Slot : uint8_t { None, Arena, Input, Output, Constant };
  Slot slot = Slot::None;
  size_t index = 0;
  size_t offset = 0;
};

/// A step as its kernel was selected for it, and the nodes whose work it does.
struct StepProblem {
  Op op;
  std::vector<Operand> inputs;
  Operand result;
  std::vector<SourceId> sources;
};

struct Step {
  std::shared_ptr<const Kernel> kernel;  ///< Steps with equal problems have the same one.
  std::vector<Location> inputs;
  Location result;
  Location scratch;
  /// The bytes from `result` on that this step alone writes; 0 when it writes a part of a concatenation.
  size_t owned_bytes = 0;

  std::string op;
  TensorType type;
  std::vector<SourceId> sources;   ///< With the views through which it reads.
  std::optional<SourceId> origin;  ///< The first of them that is no such view.
  Effort effort;
  std::unique_ptr<const StepProblem> problem;  ///< Under PlanOptions::keep_problems.
  /// For a step that can meet an index out of range: the plan's inputs that its indices were made from.
  std::optional<std::vector<int>> index_inputs;
  uint32_t site = 1;
};

/// A constant in the form in which steps read it: packed, or with no packing, dense in `dtype`.
struct ConstantUse {
  ConstantPtr constant;
  DType dtype = DType::F32;
  const Packing* packing = nullptr;

  size_t bytes() const;
  void write(std::byte* destination) const;
  /// The form can be made in parts that start at multiples of this many bytes.
  size_t grain() const;
  /// Puts one such part at the start of `destination`. `source` is the constant's host().
  void write_part(const HostTensor& source, size_t first, size_t end, std::byte* destination) const;
};

/// What the slots of a plan stand for in one run.
struct Slots {
  Address arena;
  std::span<const Address> inputs, outputs, constants;
};

/// Kernels in order, with every tensor placed.
struct Plan {
  std::vector<Step> steps;
  std::vector<ConstantUse> constants;
  std::vector<TensorType> outputs;
  size_t arena_bytes = 0;
  size_t peak_live_bytes = 0;
  /// The blocks of the arena, and where each lies.
  std::vector<Lifetime> lifetimes;
  std::vector<size_t> offsets;
};

/// The alignment that a plan assumes of its inputs on a device other than the host.
inline constexpr size_t kInputAlignment = 16;

struct PlanOptions {
  Precision precision = Precision::Stored;
  /// Free bytes left after each tensor in the arena.
  size_t guard_bytes = 0;
  std::function<std::string(SourceId)> source_name;
  Tenants tenants{};  ///< From place_overwrites().
  /// The nodes to which `precision` does not apply. It may be empty.
  std::function<bool(const Node&)> keeps_f32{};
  bool tune = false;
  bool keep_problems = false;
};

/// For a graph that has been through all the passes. Throws one UnsupportedError for all the nodes without a kernel.
Plan make_plan(const Graph& graph, Backend& backend, const PlanOptions& options);

/// Whether the back end has a kernel for a composite, before its strides and storage types are chosen.
bool has_kernel(Backend& backend, const Node& node, Precision precision);
/// The same for a node whose types and strides are final, wherever a plan then puts its result.
bool takes_as_placed(Backend& backend, const Node& node, Precision precision);

/// A plan's steps with their addresses. It can be refilled without allocating.
class Schedule {
 public:
  void fill(const Plan& plan, const Slots& slots);
  std::span<const Launch> launches() const { return launches_; }
  void launch(Stream& stream) const;

 private:
  std::vector<Address> addresses_;
  std::vector<Launch> launches_;
};

}  // namespace hotgraph
