#pragma once

#include <memory>

#include "device/backend.h"

namespace hotgraph::detail {

/// A back end that passes everything on to another, and is told of each call first. The devices of tests are these.
class Relay : public Backend {
 public:
  enum class Call : uint8_t { Allocate, MakeStream, Record, Select, Link, Launch, Replay, Upload, Download, Copy };

  explicit Relay(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  /// If it throws, the call is not made. `bytes` is 0 but for allocations and copies.
  virtual void before(Call call, size_t bytes) = 0;

  std::string description() const override { return inner_->description(); }
  bool is_host() const override { return inner_->is_host(); }
  DType compute_type(DType declared, Precision precision) const override {
    return inner_->compute_type(declared, precision);
  }
  std::unique_ptr<Buffer> wrap(void* data, size_t bytes) override { return inner_->wrap(data, bytes); }
  bool has_unified_memory() const override { return inner_->has_unified_memory(); }
  std::unique_ptr<Buffer> borrow(void* data, size_t bytes) override { return inner_->borrow(data, bytes); }
  std::optional<size_t> free_bytes() const override { return inner_->free_bytes(); }
  Traffic traffic() const override { return inner_->traffic(); }
  Ceilings ceilings() override { return inner_->ceilings(); }

  std::unique_ptr<Buffer> allocate(size_t bytes, Memory kind) override;
  std::unique_ptr<Stream> make_stream() override;
  std::unique_ptr<Stream> adopt_stream(uintptr_t handle) override;
  Selection select(const Problem& problem) override;
  std::unique_ptr<Linked> link(Stream& stream, std::span<const Launch> launches) override;
  std::vector<double> time(Stream& stream, std::span<const Launch> launches) override;

 protected:
  /// The kernel that select() passes its launches on to.
  virtual Selection select_inside(const Problem& problem) { return inner_->select(problem); }

 private:
  std::unique_ptr<Backend> inner_;
};

}  // namespace hotgraph::detail
