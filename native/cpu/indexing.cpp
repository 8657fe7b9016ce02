// Iota, Reinterpret, Gather, Lookup and Scatter, which memory bounds. Indices are checked in a pass of their own, so
// that the fault reported is the first one whatever the threads do.

#include <cstring>
#include <numeric>

#include "cpu/elements.h"
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/wide_panels.h"

namespace hotgraph::cpu {
namespace {

/// Data as [outer, extent, inner], of which each outer slice has `picks` entries along the axis read or written.
struct Indexing : AxisGeometry {
  int64_t picks = 0;
  int64_t index_count = 0;

  int64_t clamped(int64_t index) const { return clamped_index(index, extent); }
  void check(Stream& stream, const Arguments& arguments) const {
    check_indices(stream, arguments, {input<int64_t>(arguments, 1), static_cast<size_t>(index_count)}, extent);
  }
};

/// Fills the result's runs of `inner` elements from `first` to `last`.
template <class T>
void gather_runs(const Indexing& shape, bool elementwise, const Arguments& arguments, int64_t first, int64_t last) {
  const int64_t inner = shape.inner;
  const T* slice = input<T>(arguments, 0) + first / shape.picks * shape.extent * inner;
  const auto* indices = input<int64_t>(arguments, 1);
  T* y = arguments.result.as<T>() + first * inner;
  for (int64_t run = first, pick = first % shape.picks; run < last; ++run, y += inner) {
    if (elementwise) {
      for (int64_t i = 0; i < inner; ++i) y[i] = slice[shape.clamped(indices[run * inner + i]) * inner + i];
    } else if (inner == 1) {
      *y = slice[shape.clamped(indices[pick])];
    } else {
      std::memcpy(y, slice + shape.clamped(indices[pick]) * inner, static_cast<size_t>(inner) * sizeof(T));
    }
    if (++pick == shape.picks) {
      pick = 0;
      slice += shape.extent * inner;
    }
  }
}

template <class T>
T updated(op::Scatter::Kind kind, T old, T update) {
  switch (kind) {
    case op::Scatter::Kind::Add: return T(plus<Computed<T>>(old, update));
    case op::Scatter::Kind::Mul: return T(times<Computed<T>>(old, update));
    case op::Scatter::Kind::Max: return T(maximum<Computed<T>>(old, update));
    case op::Scatter::Kind::Min: return T(minimum<Computed<T>>(old, update));
    default: return update;
  }
}

template <class T>
void scatter_slices(const Indexing& shape, op::Scatter::Kind kind, const Arguments& arguments, int64_t first,
                    int64_t last) {
  const int64_t inner = shape.inner;
  const int64_t slice_size = shape.extent * inner;
  const auto* indices = input<int64_t>(arguments, 1);
  const T* updates = input<T>(arguments, 2);
  for (int64_t outer = first; outer < last; ++outer) {
    T* slice = arguments.result.as<T>() + outer * slice_size;
    const T* before = input<T>(arguments, 0) + outer * slice_size;
    if (before != slice) std::copy_n(before, slice_size, slice);
    for (int64_t run = outer * shape.picks; run < (outer + 1) * shape.picks; ++run) {
      for (int64_t i = 0; i < inner; ++i) {
        T& target = slice[shape.clamped(indices[run * inner + i]) * inner + i];
        target = updated(kind, target, updates[run * inner + i]);
      }
    }
  }
}

}  // namespace

Selection select(Context, const Problem&, const op::Iota& iota) {
  return kernel_of("iota", [count = iota.count](Stream&, const Arguments& arguments) {
    auto* y = arguments.result.as<int64_t>();
    std::iota(y, y + count, int64_t{0});
  });
}

Selection select(Context, const Problem& problem, const op::Reinterpret&) {
  return kernel_of("reinterpret", [bytes = problem.result.bytes()](Stream& stream, const Arguments& arguments) {
    stream.copy(arguments.result, arguments.inputs[0], bytes);
  });
}

Selection select(Context context, const Problem& problem, const op::Gather& gather) {
  const Operand& indices = problem.inputs[1];
  const Indexing shape{axis_geometry(problem.inputs[0].shape, gather.axis),
                       gather.elementwise ? indices.shape[gather.axis] : indices.count(), indices.count()};
  const auto work = with_type_of_size(size_of(problem.result.dtype), []<class T>() { return &gather_runs<T>; });
  const int workers = context.pool.workers_for(problem.result.count());
  return kernel_of("gather", [=](Stream& stream, const Arguments& arguments) {
    shape.check(stream, arguments);
    context.pool.run_ranges(shape.outer * shape.picks, workers, [&](int64_t first, int64_t last, int) {
      work(shape, gather.elementwise, arguments, first, last);
    });
  });
}

Selection select(Context context, const Problem& problem, const op::Lookup& lookup) {
  if (!problem.inputs[0].constant) return {nullptr, "the table must be constant"};
  const WidePanels table(context.simd, problem.inputs[0], lookup.format);
  const int64_t tokens = problem.result.shape[0];
  const Indexing shape{axis_geometry(problem.inputs[0].shape, 0), tokens, tokens};
  const int workers = context.pool.workers_for(4 * problem.result.count());
  Selection selection = kernel_of("lookup", [=](Stream& stream, const Arguments& arguments) {
    shape.check(stream, arguments);
    context.pool.run(tokens, workers, [&](int64_t token, int) {
      table.read_row(context.simd, input<std::byte>(arguments, 0), shape.clamped(input<int64_t>(arguments, 1)[token]),
                     arguments.result.as<float>() + token * table.columns);
    });
  });
  selection.kernel->packings.push_back(table.packing(context, 0));
  return selection;
}

Selection select(Context context, const Problem& problem, const op::Scatter& scatter) {
  const Operand& indices = problem.inputs[1];
  const Indexing shape{axis_geometry(problem.result.shape, scatter.axis), indices.shape[scatter.axis], indices.count()};
  const auto work = with_stored_type(problem.result.dtype, []<class T>() { return &scatter_slices<T>; });
  const int workers = context.pool.workers_for(problem.result.count() / 2 + 4 * shape.index_count);
  return kernel_of("scatter", [=](Stream& stream, const Arguments& arguments) {
    shape.check(stream, arguments);
    context.pool.run_ranges(shape.outer, workers, [&](int64_t first, int64_t last, int) {
      work(shape, scatter.kind, arguments, first, last);
    });
  });
}

}  // namespace hotgraph::cpu
