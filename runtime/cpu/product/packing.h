// Choosing a weight format, and laying weights out in it.
#pragma once

#include <memory>

#include "runtime/cpu/product/weight_format.h"

namespace plait::cpu {

/// The first format of the table that suits, or null.
const WeightFormat* format_for(const WeightMatrix& w);

/// A view of packed weights.
struct Panels {
  const WeightFormat* format = nullptr;
  Step step;
  /// Those of a whole column.
  int64_t steps;
  const std::byte* data = nullptr;
  /// For integer sums: see Sums.
  const int32_t* column_sums = nullptr;
  const int32_t* zeros = nullptr;

  /// The columns from one on, which must start a panel.
  Panels from(int64_t column) const;
  /// The same for a group, of so many columns each.
  Panels group(int64_t index, int64_t columns) const;
};

size_t packed_bytes(const WeightFormat& format, const WeightMatrix& w);
Panels pack(const WeightFormat& format, const WeightMatrix& w, void* memory);

/// Constant weights, in the format that suits them and in memory of their own.
class PackedWeights : public Panels {
 public:
  explicit PackedWeights(const WeightMatrix& w);

 private:
  std::shared_ptr<void> memory_;
};

}  // namespace plait::cpu
