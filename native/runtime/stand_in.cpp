#include "runtime/stand_in.h"

#include <algorithm>
#include <cctype>
#include <mutex>
#include <sstream>

#include "base/text.h"

namespace hotgraph::detail {
namespace {

struct Bus {
  std::mutex mutex;
  Traffic traffic;
};

class CountingStream final : public Stream {
 public:
  CountingStream(std::unique_ptr<Stream> inner, Bus& bus) : inner(std::move(inner)), bus_(bus) {}

  void upload(Address destination, const void* source, size_t bytes) override {
    count(&Traffic::uploads, &Traffic::upload_bytes, bytes);
    inner->upload(destination, source, bytes);
  }
  void download(void* destination, Address source, size_t bytes) override {
    count(&Traffic::downloads, &Traffic::download_bytes, bytes);
    inner->download(destination, source, bytes);
  }
  void copy(Address destination, Address source, size_t bytes) override { inner->copy(destination, source, bytes); }
  std::optional<Fault> wait() override { return inner->wait(); }
  std::unique_ptr<Event> record() override { return inner->record(); }
  void await(const Event&) override {}
  uintptr_t handle() const override { return 0; }
  void follow(uintptr_t) override {}
  void precede(uintptr_t) override {}

  const std::unique_ptr<Stream> inner;

 private:
  void count(uint64_t Traffic::* copies, uint64_t Traffic::* total, size_t bytes) {
    const std::scoped_lock lock(bus_.mutex);
    ++(bus_.traffic.*copies);
    bus_.traffic.*total += bytes;
  }

  Bus& bus_;
};

class RelayedKernel final : public Kernel {
 public:
  explicit RelayedKernel(std::unique_ptr<Kernel> inner) : Kernel(*inner), inner_(std::move(inner)) {}

  void launch(Stream& stream, const Arguments& arguments) const override {
    inner_->launch(*static_cast<CountingStream&>(stream).inner, arguments);
  }

 private:
  std::unique_ptr<Kernel> inner_;
};

class StandIn final : public Backend {
 public:
  StandIn(std::unique_ptr<Backend> cpu, std::string_view name) : cpu_(std::move(cpu)) {
    std::istringstream list{std::string(name)};
    list.ignore(std::ssize(name), ':');
    for (std::string word; std::getline(list, word, ',');) refused_.push_back(word);
  }

  std::string description() const override { return "a stand-in for a device"; }
  bool is_host() const override { return false; }
  DType compute_type(DType declared, Precision precision) const override {
    return cpu_->compute_type(declared, precision);
  }
  std::unique_ptr<Buffer> allocate(size_t bytes, Memory kind) override { return cpu_->allocate(bytes, kind); }
  Traffic traffic() const override {
    const std::scoped_lock lock(bus_.mutex);
    return bus_.traffic;
  }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CountingStream>(cpu_->make_stream(), bus_); }

  Selection select(const Problem& problem) override {
    std::string text = cat(describe(problem.op), ' ', problem.result.dtype);
    for (const Operand& input : problem.inputs) text += input.present ? cat(' ', input.dtype) : "";
    for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    for (const std::string& word : refused_) {
      if (text.find(word) != std::string::npos) return {nullptr, cat("it has no ", printable(word))};
    }
    Selection selection = cpu_->select(problem);
    if (selection.kernel) selection.kernel = std::make_unique<RelayedKernel>(std::move(selection.kernel));
    return selection;
  }

  std::unique_ptr<Linked> link(Stream& stream, std::span<const Launch> launches) override {
    return cpu_->link(stream, launches);
  }

 private:
  std::unique_ptr<Backend> cpu_;
  std::vector<std::string> refused_;
  mutable Bus bus_;
};

}  // namespace

std::unique_ptr<Backend> make_stand_in(std::unique_ptr<Backend> cpu, std::string_view name) {
  return std::make_unique<StandIn>(std::move(cpu), name);
}

}  // namespace hotgraph::detail
