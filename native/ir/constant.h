#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/host_tensor.h"
#include "ir/ops.h"

namespace hotgraph {

/// How a weight was folded from others.
struct Recipe {
  Op op;
  std::vector<ConstantPtr> operands;
};

/// A value that is known when a plan is compiled.
///
/// A *weight* lasts as long as its model and is put on a device once, for all plans. It holds only a way to get its
/// elements, so a folded weight takes no host memory once it is packed. A *literal* follows from the input shapes
/// and belongs to one plan.
class Constant {
 public:
  /// A weight of up to this many elements is held, and is compared by its content.
  static constexpr int64_t kSmall = 64;

  static ConstantPtr literal(HostTensor value);
  /// `load` may be called many times, from any thread.
  static ConstantPtr weight(const TensorType& type, std::function<HostTensor()> load);

  const TensorType& type() const { return type_; }
  bool is_weight() const { return is_weight_; }
  HostTensor host() const { return load_ ? load_() : value_; }
  /// The one value of all its elements, where that can be told without loading a weight.
  const std::optional<Scalar>& uniform() const { return uniform_; }
  /// Null unless it is a weight that a Folder derived, and that Folder still exists.
  std::shared_ptr<const Recipe> recipe() const { return recipe_.lock(); }
  /// Appends bytes that are equal for two constants only if their values are.
  void append_key(std::string& key) const;

 private:
  friend class Folder;
  Constant() = default;
  static std::shared_ptr<Constant> holding(HostTensor value, bool is_weight);

  TensorType type_;
  bool is_weight_ = false;
  HostTensor value_;
  std::function<HostTensor()> load_;
  int load_cost_ = 0;  ///< How many ops `load_` runs.
  std::optional<Scalar> uniform_;
  std::weak_ptr<const Recipe> recipe_;  ///< Weak, so that a long chain of weights is not destroyed by recursion.
};

/// Runs one primitive or heavy op on the host. An absent input is null.
using Evaluator = std::function<HostTensor(const Op&, std::span<const HostTensor* const>, const TensorType& result)>;

/// Folds constants for one model, and remembers the weights that it derived, so that every plan finds the same ones.
class Folder {
 public:
  explicit Folder(Evaluator evaluator) : evaluator_(std::move(evaluator)) {}

  /// Computes the op now.
  ConstantPtr literal(const Op& op, std::span<const ConstantPtr> inputs, const TensorType& result) const;
  /// A weight that computes the op whenever its elements are asked for.
  ConstantPtr weight(const Op& op, std::span<const ConstantPtr> inputs, const TensorType& result);
  /// The weight that holds `owner`'s count on a device. It starts at the `first` of the first call, and equals no
  /// other.
  ConstantPtr counter(const void* owner, uint64_t first);
  /// Lets go of every weight that was derived from `root`, and gives them, after `root` itself.
  std::vector<ConstantPtr> forget(const ConstantPtr& root);

 private:
  struct Derived {
    ConstantPtr weight;
    std::shared_ptr<const Recipe> recipe;  ///< Keeps the operands alive, since the key holds their addresses.
  };

  Evaluator evaluator_;
  std::mutex mutex_;
  std::unordered_map<std::string, Derived> weights_;
};

}  // namespace hotgraph
