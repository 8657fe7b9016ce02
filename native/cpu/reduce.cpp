// Reduce and Scan. A Reduce widens runs of its input to 64 bits, so that three types serve all thirteen and long sums
// lose nothing. The runs follow whichever of the kept and the reduced axes is denser in memory. The conversion bounds
// it, and each result is the work of one thread.

#include <cstdlib>

#include "cpu/block.h"
#include "cpu/elements.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"

namespace hotgraph::cpu {
namespace {

using Kind = op::Reduce::Kind;

constexpr int64_t kRun = 512;
constexpr int64_t kFewestToHalve = 64;
template <class T>
using RunOf = std::array<T, kRun>;

template <class T>
constexpr DType kWideType = std::is_floating_point_v<T> ? DType::F64 : (std::is_signed_v<T> ? DType::I64 : DType::U64);

/// Folds values of a wide type into one.
template <class T, Kind kKind>
struct Total {
  using Result = T;
  static constexpr Kind kWhat = kKind;
  T value = kKind == Kind::Max ? kBottom<T> : (kKind == Kind::Min ? kTop<T> : T{kKind == Kind::Product});

  void take(T x, int64_t) {
    if constexpr (kKind == Kind::Max) {
      value = maximum(value, x);
    } else if constexpr (kKind == Kind::Min) {
      value = minimum(value, x);
    } else {
      value = kKind == Kind::Product ? value * x : value + x;
    }
  }

  void take_run(const T* x, int64_t count, int64_t) {
    constexpr int64_t kChains = 8;
    int64_t i = 0;
    if (count >= 2 * kChains) {
      std::array<Total, kChains> chains{};
      for (; i + kChains <= count; i += kChains) {
#pragma GCC unroll 8
        for (size_t chain = 0; chain < kChains; ++chain) chains[chain].take((x + i)[chain], 0);
      }
      for (const Total& chain : chains) take(chain.value, 0);
    }
    for (; i < count; ++i) take(x[i], 0);
  }

  T result(int64_t count) const { return kKind == Kind::Mean ? value / static_cast<T>(count) : value; }
};

/// Finds the first best value.
template <class T, Kind kKind>
struct Best {
  using Result = int64_t;
  static constexpr Kind kWhat = kKind;
  T value = kKind == Kind::ArgMax ? kBottom<T> : kTop<T>;
  int64_t index = 0;

  void take(T x, int64_t position) {
    if ((kKind == Kind::ArgMax ? x > value : x < value) || (is_nan(x) && !is_nan(value))) *this = {x, position};
  }
  void take_run(const T* x, int64_t count, int64_t position) {
    for (int64_t i = 0; i < count; ++i) take(x[i], position + i);
  }
  int64_t result(int64_t) const { return index; }
};

class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(Context context, const Problem& problem, Kind kind)
      : context_(context),
        loop_(reduce_geometry(problem)),
        source_type_(problem.inputs[0].dtype),
        result_type_(problem.result.dtype),
        reduced_count_(element_count(loop_.reduced)),
        workers_(context.pool.workers_for(problem.inputs[0].count())),
        reduce_(is_float(source_type_)            ? method<double>(kind)
                : is_signed_integer(source_type_) ? method<int64_t>(kind)
                                                  : method<uint64_t>(kind)) {
    name = "reduce";
    // Starting a run costs about as much as this many elements.
    constexpr int64_t kShort = 8;
    const int64_t kept = loop_.kept[-1];
    const int64_t reduced = loop_.reduced[-1];
    runs_along_kept_ = std::min(kept, reduced) < kShort
                           ? kept > reduced
                           : std::abs(loop_.kept_strides[-1]) < std::abs(loop_.reduced_strides[-1]);
    const int64_t lines = problem.result.count() / kept;
    width_ = std::min(kRun, ceil_div(kept, ceil_div<int64_t>(workers_, lines)));
    groups_ = lines * ceil_div(kept, width_);
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const int64_t kept = loop_.kept[-1];
    const int64_t groups_per_line = ceil_div(kept, width_);
    context_.pool.run_ranges(groups_, workers_, [&](int64_t first, int64_t last, int) {
      for (int64_t group = first; group < last; ++group) {
        const int64_t column = group % groups_per_line * width_;
        (this->*reduce_)(arguments, group / groups_per_line * kept + column, std::min(width_, kept - column));
      }
    });
  }

 private:
  using Method = void (ReduceKernel::*)(const Arguments&, int64_t first, int64_t count) const;

  template <class T>
  static Method method(Kind kind) {
    switch (kind) {
      case Kind::Sum: return &ReduceKernel::reduce<T, Total<T, Kind::Sum>>;
      case Kind::Mean: return &ReduceKernel::reduce<T, Total<T, Kind::Mean>>;
      case Kind::Product: return &ReduceKernel::reduce<T, Total<T, Kind::Product>>;
      case Kind::Max: return &ReduceKernel::reduce<T, Total<T, Kind::Max>>;
      case Kind::Min: return &ReduceKernel::reduce<T, Total<T, Kind::Min>>;
      case Kind::ArgMax: return &ReduceKernel::reduce<T, Best<T, Kind::ArgMax>>;
      default: return &ReduceKernel::reduce<T, Best<T, Kind::ArgMin>>;
    }
  }

  void read(void* run, DType wide, const Arguments& arguments, int64_t offset, int64_t stride, int64_t count) const {
    const size_t size = size_of(source_type_);
    const void* source = input<std::byte>(arguments, 0) + offset * static_cast<int64_t>(size);
    RunOf<uint64_t> gathered;
    if (stride != 1) {
      copy_block({gathered.data(), 0, 1}, {source, 0, stride}, 1, count, size);
      source = gathered.data();
    }
    convert(context_.simd, run, wide, source, source_type_, count);
  }

  /// Halves a run with vectors, the middle value going into both halves, and takes only what is left of it. An index
  /// needs the run itself, but only if it holds a new best value.
  template <class Fold>
  void take_extreme(Fold& fold, const float* x, int64_t count, int64_t position) const {
    constexpr Kind kKind = Fold::kWhat;
    const Loop loop = context_.simd.loop(kKind == Kind::Max || kKind == Kind::ArgMax ? ScalarOp::Max : ScalarOp::Min);
    std::array<float, kRun> halves;
    const float* rest = x;
    int64_t left = count;
    for (float* half = halves.data(); left > kFewestToHalve / 4; rest = half, half += left) {
      loop(half, rest, rest + left / 2, nullptr, (left + 1) / 2);
      left = (left + 1) / 2;
    }
    Fold best = fold;
    for (int64_t i = 0; i < left; ++i) best.take(rest[i], -1);
    if constexpr (kKind == Kind::ArgMax || kKind == Kind::ArgMin) {
      if (best.index >= 0) return;
      const auto value = static_cast<float>(best.value);
      best.index = position + (std::find_if(x, x + count, [=](float y) { return y == value || is_nan(y); }) - x);
    }
    fold = best;
  }

  /// Takes one line of float32 into each of the folds, if there is a way with vectors.
  template <class Fold>
  bool take_floats(Fold* folds, int64_t count, const float* x) const {
    constexpr Kind kKind = Fold::kWhat;
    const int64_t length = loop_.reduced[-1];
    const int64_t kept_stride = loop_.kept_strides[-1];
    if constexpr (kKind == Kind::Sum || kKind == Kind::Mean) {
      if (!runs_along_kept_ || kept_stride != 1) return false;
      RunOf<double> sums;
      for (int64_t i = 0; i < count; ++i) sums[static_cast<size_t>(i)] = folds[i].value;
      context_.simd.add_columns(sums.data(), x, loop_.reduced_strides[-1], length, count);
      for (int64_t i = 0; i < count; ++i) folds[i].value = sums[static_cast<size_t>(i)];
    } else {
      if (runs_along_kept_ || loop_.reduced_strides[-1] != 1 || length < kFewestToHalve) return false;
      for (int64_t i = 0; i < count; ++i, x += kept_stride) {
        for (int64_t position = 0; position < length; position += kRun) {
          take_extreme(folds[i], x + position, std::min(kRun, length - position), position);
        }
      }
    }
    return true;
  }

  /// Computes `count` neighbouring results.
  template <class T, class Fold>
  void reduce(const Arguments& arguments, int64_t first, int64_t count) const {
    using Result = typename Fold::Result;
    const int64_t base = offset_of(first, loop_.kept, loop_.kept_strides);
    const int64_t kept_stride = loop_.kept_strides[-1];
    const int64_t length = loop_.reduced[-1];
    const int64_t stride = loop_.reduced_strides[-1];
    RunOf<T> run;
    RunOf<Result> results;
    alignas(Fold) std::array<std::byte, kRun * sizeof(Fold)> storage;
    Fold* folds = reinterpret_cast<Fold*>(storage.data());
    std::uninitialized_fill_n(folds, count, Fold{});

    for (int64_t line = 0; line < reduced_count_; line += length) {
      const int64_t start = base + offset_of(line, loop_.reduced, loop_.reduced_strides);
      if constexpr (std::is_same_v<T, double> && Fold::kWhat != Kind::Product) {
        if (source_type_ == DType::F32 && take_floats(folds, count, input<float>(arguments, 0) + start)) continue;
      }
      if (runs_along_kept_) {
        for (int64_t position = 0; position < length; ++position) {
          read(run.data(), kWideType<T>, arguments, start + position * stride, kept_stride, count);
          for (int64_t i = 0; i < count; ++i) folds[i].take(run[static_cast<size_t>(i)], position);
        }
        continue;
      }
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t position = 0; position < length; position += kRun) {
          const int64_t piece = std::min(kRun, length - position);
          read(run.data(), kWideType<T>, arguments, start + i * kept_stride + position * stride, stride, piece);
          folds[i].take_run(run.data(), piece, position);
        }
      }
    }
    for (int64_t i = 0; i < count; ++i) results[static_cast<size_t>(i)] = folds[i].result(reduced_count_);
    std::byte* target = arguments.result.as<std::byte>() + static_cast<size_t>(first) * size_of(result_type_);
    convert(context_.simd, target, result_type_, results.data(), kWideType<Result>, count);
  }

  Context context_;
  ReduceGeometry loop_;
  DType source_type_, result_type_;
  int64_t reduced_count_;
  int workers_;
  Method reduce_;
  bool runs_along_kept_ = false;
  int64_t width_ = 0;  ///< Results in a group.
  int64_t groups_ = 0;
};

template <class T>
void scan_rows(const Arguments& arguments, int64_t first, int64_t last, int64_t length) {
  using Sum = std::conditional_t<std::is_integral_v<T>, T, double>;
  const T* x = input<T>(arguments, 0);
  T* y = arguments.result.as<T>();
  for (int64_t row = first; row < last; ++row) {
    Sum sum{};
    for (int64_t i = row * length; i < (row + 1) * length; ++i) {
      sum = plus<Sum>(sum, x[i]);
      y[i] = T(static_cast<Computed<T>>(sum));
    }
  }
}

}  // namespace

Selection select(Context context, const Problem& problem, const op::Reduce& reduce) {
  return {std::make_unique<ReduceKernel>(context, problem, reduce.kind)};
}

Selection select(Context context, const Problem& problem, const op::Scan&) {
  const int64_t count = problem.result.count();
  const int64_t length = problem.result.shape.empty() ? 1 : problem.result.shape[-1];
  const auto scan = with_stored_type(problem.result.dtype, []<class T>() { return &scan_rows<T>; });
  return kernel_of("scan", [=](Stream&, const Arguments& arguments) {
    context.pool.run_ranges(count / length, context.pool.workers_for(3 * count),
                            [&](int64_t first, int64_t last, int) { scan(arguments, first, last, length); });
  });
}

}  // namespace hotgraph::cpu
