#pragma once

#include "plait/tensor.h"

namespace plait {

/// Maps with the same keys, as a classifier gives one for each sample.
struct MapTable {
  Tensor keys;    // [K]
  Tensor values;  // [N, K], in memory of its own
};

/// A sequence with a map for each row. The maps are made when items() is first called.
Tensor maps_of_rows(MapTable table);

/// The table behind such a sequence; null for any other value.
const MapTable* table_of(const Tensor& value);

}  // namespace plait
