#pragma once

#include "math/ir_args.h"

namespace hotgraph {

struct RegionArgs {
  Extent channels, columns, rows;
  int64_t elements, image_height, image_width, samples;
  float scale;
  RegionKind kind;
  bool half_pixel;
};

/// A list is one class of one image.
struct SuppressArgs {
  int64_t classes, lists, boxes, count;
  DType box_type, score_type, overlap_type, least_score_type;
  bool has_least_score;
};

}  // namespace hotgraph
