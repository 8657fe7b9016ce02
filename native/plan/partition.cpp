// A minimum cut between the host and the device. A value crosses once however many nodes read it on the other side, so
// it is one edge, which its maker and all its readers can enter and leave at no cost.

#include "plan/partition.h"

#include <algorithm>

namespace hotgraph {
namespace {

/// The cost of a transfer, besides one for each KiB. It outweighs any bytes.
constexpr int64_t kTransfer = int64_t{1} << 32;
constexpr int64_t kUnbounded = INT64_MAX / 2;

class FlowNetwork {
 public:
  static constexpr int kSource = 0, kSink = 1;

  int add_vertex() {
    leaving_.emplace_back();
    return static_cast<int>(leaving_.size()) - 1;
  }

  void add_edge(int from, int to, int64_t capacity) {
    leaving_[from].push_back(edges_.size());
    edges_.push_back({to, capacity});
    leaving_[to].push_back(edges_.size());
    edges_.push_back({from, 0});
  }

  /// Fills the shortest paths until there is none. What the source still reaches is the smallest side of a minimum cut.
  void saturate() {
    for (search(); is_reached(kSink); search()) {
      std::vector<size_t> path;
      for (int vertex = kSink; vertex != kSource; vertex = edges_[path.back() ^ 1].to)
        path.push_back(arrivals_[vertex]);
      int64_t flow = kUnbounded;
      for (const size_t edge : path) flow = std::min(flow, edges_[edge].room);
      for (const size_t edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
      }
    }
  }

  bool is_reached(int vertex) const { return vertex == kSource || arrivals_[vertex] != kUnreached; }

 private:
  static constexpr size_t kUnreached = SIZE_MAX;

  struct Edge {
    int to;
    int64_t room;
  };

  void search() {
    arrivals_.assign(leaving_.size(), kUnreached);
    std::vector<int> queue{kSource};
    for (size_t i = 0; i < queue.size() && !is_reached(kSink); ++i) {
      for (const size_t edge : leaving_[queue[i]]) {
        const auto [to, room] = edges_[edge];
        if (room == 0 || is_reached(to)) continue;
        arrivals_[to] = edge;
        queue.push_back(to);
      }
    }
  }

  std::vector<Edge> edges_;  ///< Each is next to its reverse.
  std::vector<std::vector<size_t>> leaving_ = std::vector<std::vector<size_t>>(2);
  std::vector<size_t> arrivals_;  ///< The edge by which the last search came to each vertex.
};

int terminal_of(Side side) { return side == Side::Host ? FlowNetwork::kSource : FlowNetwork::kSink; }

}  // namespace

std::vector<Side> partition(const Graph& graph, std::span<const Placing> placings) {
  FlowNetwork network;
  std::vector<int> vertices;
  std::vector<std::pair<int, int>> crossings;
  const auto touch = [&](Value value, int vertex) {
    if (value == nullptr || value->is<op::Const>()) return;
    network.add_edge(vertex, crossings[value->index].first, kUnbounded);
    network.add_edge(crossings[value->index].second, vertex, kUnbounded);
  };
  for (Value node : graph.order()) {
    const auto [runs, delivered] = placings[node->index];
    const int vertex = vertices.emplace_back(runs ? terminal_of(*runs) : network.add_vertex());
    const int entry = network.add_vertex(), exit = network.add_vertex();
    crossings.emplace_back(entry, exit);
    network.add_edge(entry, exit, kTransfer + std::min(static_cast<int64_t>(node->bytes() >> 10), kTransfer));
    touch(node, vertex);
    if (delivered) touch(node, terminal_of(*delivered));
    for (Value input : node->inputs) touch(input, vertex);
  }
  network.saturate();

  std::vector<Side> sides;
  sides.reserve(vertices.size());
  for (const int vertex : vertices) sides.push_back(network.is_reached(vertex) ? Side::Host : Side::Device);
  return sides;
}

}  // namespace hotgraph
