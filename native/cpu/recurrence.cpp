// Recurrence. Each step multiplies the whole batch's hidden state by the packed weights, and then takes each sequence
// through its gates a row at a time. For a small batch, the reading of the weights from the cache bounds it.

#include <numeric>

#include "cpu/product.h"
#include "device/squash.h"

namespace hotgraph::cpu {
namespace {

using op::Recurrence;

/// A [batch, size] state times some rows of the weights, into those columns of the sums.
class GateProduct {
 public:
  GateProduct(Context context, const Shape& x, int64_t size, int64_t first, int64_t columns)
      : simd_(context.simd),
        batch_(x[1]),
        size_(size),
        stride_(x[2]),
        first_(first),
        columns_(columns),
        product_(context, {.rows = {{1, 1, 1, batch_}, {0, 0, 0, size}}, .runs = {{0, size}}, .columns = columns}) {}

  /// The panels of the products lie in the order of their rows.
  int64_t panels_end() const { return panels_start() + packed_count(simd_, size_, columns_); }

  void pack(Block<const void> transposed, DType dtype, float* panels) const {
    pack_panels(simd_, panels + panels_start(), simd_.panel_width * size_, corner_of(transposed, dtype, 0, first_),
                dtype, size_, columns_);
  }

  void run(const float* state, const float* panels, float* sums) const {
    product_.run(nullptr, [&](int64_t) {
      return BlockedProduct::Operands{
          state, {panels + panels_start(), 0, 0}, {sums + first_, stride_, nullptr, nullptr, {}}};
    });
  }

  void run(const double* state, const double* weights, double* sums) const {
    for (int64_t gate = first_; gate < first_ + columns_; ++gate) {
      const double* row = weights + gate * size_;
      for (int64_t b = 0; b < batch_; ++b) {
        sums[b * stride_ + gate] = std::inner_product(row, row + size_, state + b * size_, 0.0);
      }
    }
  }

 private:
  int64_t panels_start() const { return packed_count(simd_, size_, first_); }

  const Routines& simd_;
  int64_t batch_, size_, stride_, first_, columns_;
  BlockedProduct product_;
};

/// One sequence at one step.
template <class T>
struct Row {
  const T* x;
  T* sums;
  T* gates;
  T* hidden;
  T* cell;  ///< For a Gru, the hidden state after the reset gate.
};

template <class T>
class RecurrenceKernel final : public Kernel {
 public:
  RecurrenceKernel(Context context, const Problem& problem, const Recurrence& layer)
      : simd_(context.simd),
        layer_(layer),
        x_(problem.inputs[Recurrence::kProjected].shape),
        size_(problem.result.shape[2]),
        packs_each_run_(kHasPanels && !problem.inputs[Recurrence::kWeights].constant) {
    name = "recurrence";
    const int64_t early = early_gates(layer) * size_;
    products_.emplace_back(context, x_, size_, 0, early);
    if (early < x_[2]) products_.emplace_back(context, x_, size_, early, size_);

    const auto panel_bytes = static_cast<size_t>(products_.back().panels_end()) * sizeof(float);
    if (kHasPanels && !packs_each_run_) {
      const auto write = [this](const HostTensor& weights, std::byte* destination) {
        pack({weights.data, weights.strides[1], weights.strides[0]}, weights.dtype, destination);
      };
      packings.push_back({Recurrence::kWeights, "gate_panels" + std::to_string(early), panel_bytes, write});
    }
    rows_offset_ = packs_each_run_ ? round_up(panel_bytes, kAlignment) : 0;
    scratch_bytes = rows_offset_ + static_cast<size_t>(x_[1] * (2 * x_[2] + size_)) * sizeof(T);
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const int64_t steps = x_[0];
    const int64_t batch = x_[1];
    const int64_t plane = batch * size_;
    const T* weights = input<T>(arguments, Recurrence::kWeights);
    if (packs_each_run_) {
      pack({weights, 1, size_}, DType::F32, arguments.scratch.as());
      weights = arguments.scratch.as<T>();
    }
    T* sums = reinterpret_cast<T*>(arguments.scratch.as<std::byte>() + rows_offset_);
    T* gates = sums + batch * x_[2];
    T* y = arguments.result.as<T>();
    T* hidden = y + steps * plane;
    T* cell = layer_.kind == Recurrence::Kind::Lstm ? hidden + plane : gates + batch * x_[2];
    const auto* lengths = input<int64_t>(arguments, Recurrence::kLengths);
    start(hidden, input<T>(arguments, Recurrence::kHidden), lengths);
    start(cell, input<T>(arguments, Recurrence::kCell), lengths);

    for (int64_t step = 0; step < steps; ++step) {
      const int64_t t = layer_.reverse ? steps - 1 - step : step;
      const T* x = input<T>(arguments, Recurrence::kProjected) + t * batch * x_[2];
      const auto for_each_row = [&](const auto& visit) {
        for (int64_t b = 0; b < batch; ++b) {
          if (lengths != nullptr && t >= lengths[b]) continue;
          visit(Row<T>{x + b * x_[2], sums + b * x_[2], gates + b * x_[2], hidden + b * size_, cell + b * size_});
        }
      };
      products_[0].run(hidden, weights, sums);
      if (layer_.kind == Recurrence::Kind::Lstm) {
        for_each_row([&](const Row<T>& row) { lstm(row, input<T>(arguments, Recurrence::kPeepholes)); });
      } else if (layer_.kind == Recurrence::Kind::Gru) {
        for_each_row([&](const Row<T>& row) { open_gru(row); });
        if (products_.size() > 1) products_[1].run(cell, weights, sums);
        for_each_row([&](const Row<T>& row) { close_gru(row, input<T>(arguments, Recurrence::kBias)); });
      } else {
        for_each_row([&](const Row<T>& row) { std::copy_n(gate(row, 0, 0), size_, row.hidden); });
      }
      if (lengths != nullptr) std::fill_n(y + t * plane, plane, T{});
      for_each_row([&](const Row<T>& row) { std::copy_n(row.hidden, size_, y + t * plane + (row.hidden - hidden)); });
    }
  }

 private:
  static constexpr bool kHasPanels = std::is_same_v<T, float>;

  void pack(Block<const void> transposed, DType dtype, void* panels) const {
    for (const GateProduct& product : products_) product.pack(transposed, dtype, static_cast<float*>(panels));
  }

  void start(T* state, const T* given, const int64_t* lengths) const {
    std::fill_n(state, x_[1] * size_, T{});
    for (int64_t b = 0; given != nullptr && b < x_[1]; ++b) {
      if (lengths == nullptr || lengths[b] > 0) std::copy_n(given + b * size_, size_, state + b * size_);
    }
  }

  void apply(size_t function, const T* from, T* to) const {
    const op::Squash& f = layer_.functions[function];
    if (kHasPanels && (f.kind == op::Squash::Kind::Sigmoid || f.kind == op::Squash::Kind::Tanh)) {
      simd_.loop(f.kind == op::Squash::Kind::Tanh ? ScalarOp::Tanh : ScalarOp::Sigmoid)(to, from, from, from, size_);
    } else {
      std::transform(from, from + size_, to, [&](T x) { return squash(f, x); });
    }
  }

  /// Finishes one gate from its sums, which see the cell state through the peephole if there is one.
  T* gate(const Row<T>& row, int64_t index, size_t function, const T* peephole = nullptr) const {
    T* sums = row.sums + index * size_;
    for (int64_t i = 0; i < size_; ++i) sums[i] += row.x[index * size_ + i];
    for (int64_t i = 0; peephole != nullptr && i < size_; ++i) sums[i] += peephole[i] * row.cell[i];
    for (int64_t i = 0; layer_.clip != 0 && i < size_; ++i) sums[i] = clipped<T>(sums[i], layer_.clip);
    apply(function, sums, row.gates + index * size_);
    return row.gates + index * size_;
  }

  void lstm(const Row<T>& row, const T* peepholes) const {
    const auto sigmoid_gate = [&](int64_t index) {
      return gate(row, index, 0, peepholes != nullptr ? peepholes + index * size_ : nullptr);
    };
    const T* admit = sigmoid_gate(0);
    T* keep = sigmoid_gate(2);
    const T* candidate = gate(row, 3, 1);
    if (layer_.input_forget) std::transform(admit, admit + size_, keep, [](T x) { return 1 - x; });
    for (int64_t i = 0; i < size_; ++i) row.cell[i] = keep[i] * row.cell[i] + admit[i] * candidate[i];
    const T* show = sigmoid_gate(1);
    apply(2, row.cell, row.hidden);
    for (int64_t i = 0; i < size_; ++i) row.hidden[i] *= show[i];
  }

  void open_gru(const Row<T>& row) const {
    gate(row, 0, 0);
    const T* reset = gate(row, 1, 0);
    for (int64_t i = 0; i < size_; ++i) row.cell[i] = reset[i] * row.hidden[i];
  }

  void close_gru(const Row<T>& row, const T* bias) const {
    T* sums = row.sums + 2 * size_;
    for (int64_t i = 0; bias != nullptr && i < size_; ++i) sums[i] += bias[i];
    for (int64_t i = 0; layer_.linear_before_reset && i < size_; ++i) sums[i] *= row.gates[size_ + i];
    const T* candidate = gate(row, 2, 1);
    const T* keep = row.gates;
    for (int64_t i = 0; i < size_; ++i) row.hidden[i] = (1 - keep[i]) * candidate[i] + keep[i] * row.hidden[i];
  }

  const Routines& simd_;
  Recurrence layer_;
  Shape x_;
  int64_t size_;
  bool packs_each_run_;
  std::vector<GateProduct> products_;
  size_t rows_offset_ = 0;
};

}  // namespace

Selection select(Context context, const Problem& problem, const op::Recurrence& recurrence) {
  if (problem.result.dtype == DType::F64) {
    return {std::make_unique<RecurrenceKernel<double>>(context, problem, recurrence)};
  }
  return {std::make_unique<RecurrenceKernel<float>>(context, problem, recurrence)};
}

}  // namespace hotgraph::cpu
