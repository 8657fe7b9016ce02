#include "runtime/conveyor.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "ir/constant.h"
#include "runtime/tasks.h"

namespace hotgraph::detail {
namespace {

/// A part stays in its thread's cache, and still takes longer to copy than to queue.
constexpr size_t kSlotBytes = size_t{1} << 20;
/// One is being filled while the other waits for its copy.
constexpr size_t kSlotsPerThread = 2;
/// Pinning a thread's slots takes as long as packing about half of this.
constexpr size_t kLeastBytesPerThread = size_t{4} << 20;
/// With this many, the host's memory or the bus sets the pace.
constexpr size_t kMostThreads = 16;
/// A part that no slot holds has ordinary memory of its own. Only this many of them exist at once.
constexpr size_t kMostLargeParts = 4;

/// A weight's elements on the host, which are loaded for its first part and let go after its last.
class Source {
 public:
  void add_part() { ++parts_left_; }

  HostTensor take(const Constant& constant) {
    const std::scoped_lock lock(mutex_);
    HostTensor elements = elements_ ? *elements_ : elements_.emplace(constant.host());
    if (--parts_left_ == 0) elements_.reset();
    return elements;
  }

 private:
  std::mutex mutex_;
  std::optional<HostTensor> elements_;
  size_t parts_left_ = 0;
};

struct Part {
  size_t weight;
  size_t first, bytes;
  size_t first_slot, end_slot;  ///< Counted on through the turns of the ring.
  std::unique_ptr<Buffer> own_memory;
};

class Conveyor {
 public:
  Conveyor(Runtime& runtime, std::span<const ConstantUse* const> weights, size_t threads)
      : host_(*runtime.host()),
        weights_(weights),
        threads_(threads),
        slots_(kSlotsPerThread * threads),
        sources_(weights.size()),
        ring_(runtime.backend().allocate(slots_ * kSlotBytes, Memory::Staging)),
        stream_(runtime.backend().make_stream()) {
    for (size_t weight = 0; weight < weights.size(); ++weight) divide(weight);
  }

  void run(const std::function<Address(size_t)>& place, const std::function<void(size_t)>& advance) {
    try {
      Tasks packing(parts_.size(), static_cast<int>(threads_ - 1), [this](size_t part) { pack(parts_[part]); });
      Address block;
      for (size_t i = 0; i < parts_.size(); ++i) {
        Part& part = parts_[i];
        packing.allow(make_room_for(part));
        if (part.first == 0) block = place(part.weight);
        packing.collect(i);
        stream_->upload({block.buffer, block.offset + part.first}, memory_of(part), part.bytes);
        copies_.push_back({stream_->record(), part.end_slot});
        part.own_memory.reset();
        advance(part.bytes);
      }
    } catch (...) {
      stream_->wait();  // The ring is about to be freed.
      throw;
    }
    stream_->wait();
  }

 private:
  struct Copy {
    std::unique_ptr<Event> done;
    size_t end_slot;
  };

  void divide(size_t weight) {
    const size_t total = weights_[weight]->bytes(), grain = weights_[weight]->grain();
    const size_t step = std::max(grain, kSlotBytes / grain * grain);
    for (size_t first = 0; first == 0 || first < total; first += step) {
      const size_t bytes = std::min(step, total - first);
      const size_t slot = parts_.empty() ? 0 : parts_.back().end_slot;
      const size_t taken = bytes <= kSlotBytes ? 1 : std::max<size_t>(slots_ / kMostLargeParts, 1);
      parts_.push_back({weight, first, bytes, slot, slot + taken, nullptr});
      sources_[weight].add_part();
    }
  }

  std::byte* memory_of(const Part& part) const {
    return part.own_memory ? part.own_memory->data() : ring_->data() + part.first_slot % slots_ * kSlotBytes;
  }

  void pack(Part& part) {
    const ConstantUse& use = *weights_[part.weight];
    if (part.bytes > kSlotBytes) part.own_memory = host_.allocate(part.bytes, Memory::Device);
    use.write_part(sources_[part.weight].take(*use.constant), part.first, part.first + part.bytes, memory_of(part));
  }

  /// Frees the slots whose copies are done, and waits for those that `next` needs. Gives how many parts have room.
  size_t make_room_for(const Part& next) {
    const auto has_room = [this](const Part& part) { return part.end_slot <= freed_slots_ + slots_; };
    for (; !copies_.empty() && (!has_room(next) || copies_.front().done->reached()); copies_.pop_front()) {
      copies_.front().done->wait();
      freed_slots_ = copies_.front().end_slot;
    }
    return static_cast<size_t>(std::ranges::partition_point(parts_, has_room) - parts_.begin());
  }

  Backend& host_;
  std::span<const ConstantUse* const> weights_;
  size_t threads_, slots_, freed_slots_ = 0;
  std::vector<Source> sources_;
  std::vector<Part> parts_;
  std::unique_ptr<Buffer> ring_;
  /// Not the runtime's, where the copies would wait behind other work.
  std::unique_ptr<Stream> stream_;
  std::deque<Copy> copies_;
};

}  // namespace

void convey(Runtime& runtime, std::span<const ConstantUse* const> weights, int threads,
            const std::function<Address(size_t)>& place, const std::function<void(size_t)>& advance) {
  size_t bytes = 0;
  for (const ConstantUse* use : weights) bytes += use->bytes();
  const size_t useful = std::min({static_cast<size_t>(threads), bytes / kLeastBytesPerThread, kMostThreads});
  Conveyor(runtime, weights, std::max<size_t>(useful, 1)).run(place, advance);
}

}  // namespace hotgraph::detail
