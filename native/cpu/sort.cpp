// Sort: a row belongs to one worker. Where few of its elements are wanted, one pass keeps those that beat the worst of
// the best so far, and is bound by reading the row. Otherwise a long row takes a radix sort, which its scattered writes
// bound.

#include <array>
#include <cstring>
#include <numeric>

#include "cpu/elements.h"
#include "cpu/kernels.h"
#include "device/sort_key.h"

namespace hotgraph::cpu {
namespace {

struct SortTask {
  SortKey key;
  int64_t width, count;
  /// How many candidates gather before the worse ones are dropped.
  int64_t capacity;
  bool by_radix;
};

template <class T>
SortEntry entry_at(const SortTask& task, const T* row, int64_t position) {
  std::conditional_t<std::is_same_v<T, float>, uint32_t, T> bits = 0;
  std::memcpy(&bits, row + position, sizeof(T));
  return {task.key(bits), position};
}

template <class T>
const SortEntry* select_best(const SortTask& task, const T* row, SortEntry* entries) {
  SortEntry bar{~uint64_t{0}, task.width};
  int64_t held = 0;
  for (int64_t position = 0; position < task.width; ++position) {
    const SortEntry entry = entry_at(task, row, position);
    if (bar < entry) continue;
    if (held == task.capacity) {
      std::nth_element(entries, entries + task.count - 1, entries + held);
      bar = entries[task.count - 1];
      held = task.count;
    }
    entries[held++] = entry;
  }
  std::nth_element(entries, entries + task.count, entries + held);
  std::sort(entries, entries + task.count);
  return entries;
}

/// One byte at a time from the lowest, between the two halves of `entries`.
template <class T>
const SortEntry* radix_sort(const SortTask& task, const T* row, SortEntry* entries) {
  const auto digit = [](const SortEntry& entry, size_t place) {
    return static_cast<uint8_t>(entry.key >> (8 * place));
  };
  std::array<std::array<int64_t, 256>, sizeof(T)> counts{};
  for (int64_t position = 0; position < task.width; ++position) {
    entries[position] = entry_at(task, row, position);
    for (size_t place = 0; place < sizeof(T); ++place) ++counts[place][digit(entries[position], place)];
  }
  SortEntry* spare = entries + task.width;
  for (size_t place = 0; place < sizeof(T); ++place) {
    auto& next = counts[place];
    if (next[digit(entries[0], place)] == task.width) continue;
    std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
    for (int64_t i = 0; i < task.width; ++i) spare[next[digit(entries[i], place)]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

template <class T>
void sort_row(const SortTask& task, const Arguments& arguments, int64_t number, SortEntry* entries) {
  const T* row = input<T>(arguments, 0) + number * task.width;
  const SortEntry* sorted = task.by_radix ? radix_sort(task, row, entries) : select_best(task, row, entries);
  std::transform(sorted, sorted + task.count, arguments.result.as<int64_t>() + number * task.count,
                 [](const SortEntry& entry) { return entry.position; });
}

}  // namespace

Selection select(Context context, const Problem& problem, const op::Sort& sort) {
  constexpr int64_t kShortRow = 64;
  const Operand& x = problem.inputs[0];
  const int64_t width = x.shape[-1], rows = x.count() / width;
  const bool by_radix = width > kShortRow && sort.count > width / 16;
  const SortTask task{SortKey(x.dtype, sort.descending), width, sort.count, std::min(width, 2 * sort.count + kShortRow),
                      by_radix};
  const int64_t room = by_radix ? 2 * width : task.capacity;
  const auto work = with_type_of_size(size_of(x.dtype), []<class T>() { return &sort_row<T>; });
  const auto workers = static_cast<int>(std::min<int64_t>(context.pool.workers_for(8 * x.count()), rows));
  const auto body = [=](Stream&, const Arguments& arguments) {
    context.pool.run_ranges(rows, workers, [&](int64_t first, int64_t last, int worker) {
      for (int64_t row = first; row < last; ++row)
        work(task, arguments, row, arguments.scratch.as<SortEntry>() + worker * room);
    });
  };
  return kernel_of(by_radix ? "radix sort" : "sort", body, static_cast<size_t>(workers * room) * sizeof(SortEntry));
}

}  // namespace hotgraph::cpu
