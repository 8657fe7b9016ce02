// RegionPool: one thread for each element of the result, so a warp reads adjacent channels of the same pixels. Bound by
// the L2 cache.

#include "device/regions.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/index_check.cuh"
#include "kernels/indexing.cuh"
#include "kernels/select.h"

namespace hotgraph::cuda {
namespace {

struct RegionShape {
  int64_t elements, height, width;
  Extent channels, columns, rows;
};

template <class T>
__global__ void pool_regions(const void* images, const void* boxes, const int64_t* owners, void* result,
                             op::RegionPool pool, RegionShape shape, IndexCheck check) {
  begin_kernel();
  for (int64_t element = thread_in_grid(); element < shape.elements; element += threads_in_grid()) {
    int64_t box = element;
    const int64_t channel = peel(box, shape.channels);
    const int64_t column = peel(box, shape.columns);
    const int64_t row = peel(box, shape.rows);
    const int64_t image = check(owners[box], (channel | column | row) == 0);
    const T* x = static_cast<const T*>(images) + image * shape.height * shape.width * shape.channels.size + channel;
    const Bin<T> bin(pool, static_cast<const T*>(boxes) + 4 * box, row, column, shape.height, shape.width);
    T folded = bin.initial();
    const int64_t hits = bin.for_each_term(
        [&](int64_t pixel, T weight) { folded = bin.combine(folded, weight * x[pixel * shape.channels.size]); });
    static_cast<T*>(result)[element] = bin.finish(folded, hits);
  }
}

}  // namespace

Selection select_region_pool(const Context&, const Problem& problem) {
  const auto pool = std::get<op::RegionPool>(problem.op);
  const Shape& in = problem.inputs[0].shape;
  const RegionShape shape{problem.result.count(), in[2], in[3], Extent(in[1]), Extent(pool.width), Extent(pool.height)};
  const auto kernel = problem.result.dtype == DType::F64 ? pool_regions<double> : pool_regions<float>;
  return accept("region pool", [=, batch = in[0]](CudaStream& stream, const Arguments& arguments) {
    launch(stream, kernel, flat_launch(shape.elements), arguments.inputs[0].as(), arguments.inputs[1].as(),
           arguments.inputs[2].as<int64_t>(), arguments.result.as(), pool, shape,
           {batch, stream.fault_record(), arguments.site});
  });
}

}  // namespace hotgraph::cuda
