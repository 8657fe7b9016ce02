#pragma once

#include <deque>
#include <unordered_map>

#include "trace/rows.h"
#include "trace/tape.h"

namespace hotgraph::trace {

using detail::Traced;

/// Records a function that writes in place as a graph that does not. Each tensor is a route from a *storage*, a write
/// gives the storage a new value, and the next read of any of its tensors follows its route again.
class Recorder final : public detail::Recording, private Reader {
 public:
  explicit Recorder(std::shared_ptr<Commons> commons);

  void set_place(const std::string& place) override;
  Traced argument(std::string name, DType dtype, const std::vector<int64_t>& shape) override;
  Traced argument(std::string name, const Window& window);
  Traced capture(const detail::Resident& tensor) override;
  Traced literal(const TensorView& host) override;
  Traced emit(std::string_view row, std::span<const Argument> arguments) override;
  Traced view(Traced tensor, const detail::ViewStep& step) override;
  void write(Traced destination, Traced source) override;
  DType dtype(Traced tensor) const override { return entry(tensor).window.dtype; }
  std::vector<int64_t> shape(Traced tensor) const override { return entry(tensor).window.shape.vector(); }
  std::string_view quantization(Traced tensor) const override;
  bool is_dense(Traced tensor) const override { return entry(tensor).window.is_dense(); }
  bool has_written(const detail::Resident& tensor) const override;

  std::vector<std::shared_ptr<Source>> sources() const;
  /// Nothing can be recorded after this.
  std::shared_ptr<const Tape> finish(std::span<const Traced> results);

 private:
  struct Storage {
    Value value = nullptr;  ///< Null for a source until it is written.
    std::optional<size_t> leaf{};
    std::shared_ptr<Source> source{};
    int writes = 0;
  };
  struct Entry {
    size_t storage = 0;
    Window window;
    Route route{};  ///< Unused for a source, where it follows from the window.
    Value value = nullptr;
    int writes_seen = 0;
  };

  Value value_of(Traced tensor) override;
  Matrix matrix_of(Traced tensor) override;
  const Entry& entry(Traced tensor) const { return entries_.at(tensor.index); }
  Traced add(Entry entry);
  Traced add_storage(Value value);
  Value leaf(const std::shared_ptr<Source>& source, const Window& window);
  Route route_of(const Entry& entry) const;
  std::pair<std::shared_ptr<Source>, Window> locate(const detail::Resident& tensor) const;

  std::shared_ptr<Commons> commons_;
  std::shared_ptr<Stores> stores_;
  std::shared_ptr<Tape> tape_;
  Builder builder_;
  SourceId place_ = 0;
  std::unordered_map<std::string, SourceId> places_;
  std::unordered_map<std::string, Value> leaves_;
  std::unordered_map<const Source*, size_t> source_storages_;
  std::deque<Storage> storages_;
  std::deque<Entry> entries_;
};

}  // namespace hotgraph::trace
