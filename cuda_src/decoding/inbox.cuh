#pragma once

#include "hopper/pipeline.cuh"
#include "tensor_core/flash_pieces.cuh"

namespace hotgraph::cuda {

/// Where a block of a cluster receives every split's sums for its rows: those whose number is its own, modulo the
/// splits. A barrier that counts their bytes comes first. Before sm_90 there are no clusters, and it is never used.
template <class Tile>
class Inbox {
  using Sums = PartialSums<Tile::kHeadSize>;
  static constexpr int kChunks = Tile::kHeadSize / 4;

 public:
  static constexpr int kBytes = kChunkBytes + Tile::kQueries * Tile::kMergePitch * sizeof(float);

  __device__ __forceinline__ explicit Inbox(std::byte* memory) : memory_(memory) {}

#if __CUDA_ARCH__ >= 900
  __device__ __forceinline__ void open() const {
    if (threadIdx.x == 0) arrival().initialise(1);
    __syncthreads();
    cluster_arrive_relaxed();
    cluster_wait();
  }

  __device__ __forceinline__ void send(const Sums& sums, int row, int column) const {
    const uint32_t finisher = row & (gridDim.x - 1);
    const uint32_t place = shared_address(slot(row - finisher + blockIdx.x));
    arrival().send(finisher, place + column * sizeof(float), sums.sums);
    if (column == 0) arrival().send(finisher, place + sizeof(float[Tile::kHeadSize]), {sums.largest, sums.total, 0, 0});
  }

  /// finish(merged sums, row, column) for this block's rows.
  template <class Finish>
  __device__ __forceinline__ void receive(int rows, int busy, Finish finish) const {
    if (blockIdx.x >= rows) return;
    const int own_rows = (rows - blockIdx.x + gridDim.x - 1) >> (__ffs(gridDim.x) - 1);
    if (threadIdx.x == 0) arrival().arrive_expecting(own_rows * busy * (kChunks + 1) * kChunkBytes);
    arrival().await(0);
    const int column = threadIdx.x % kChunks * 4;
#pragma unroll 1
    for (int nth = threadIdx.x / kChunks; nth < own_rows; nth += Tile::kThreads / kChunks)
      finish(Sums::merge(slot(nth * gridDim.x), busy, Tile::kMergePitch, column), nth * gridDim.x + blockIdx.x, column);
  }
#else
  __device__ void open() const {}
  __device__ void send(const Sums&, int, int) const {}
  template <class Finish>
  __device__ void receive(int, int, Finish) const {}
#endif

 private:
  __device__ __forceinline__ Barrier arrival() const { return {shared_address(memory_)}; }
  __device__ __forceinline__ const float* slot(int index) const {
    return reinterpret_cast<const float*>(memory_ + kChunkBytes) + index * Tile::kMergePitch;
  }

  std::byte* memory_;
};

}  // namespace hotgraph::cuda
