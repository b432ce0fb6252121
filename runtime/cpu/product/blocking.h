// One thread's part of a product.
#pragma once

#include "runtime/cpu/product/product.h"

namespace plait::cpu {

/// So many rows and columns of sums stay in the second-level cache.
constexpr int64_t kBlockRows = 144, kBlockColumns = 256;

/// A product whose rows are in the form that its tile reads.
struct PreparedProduct : Product {
  /// Whether the weights are unpacked, for the float32 tile.
  bool unpacks = false;

  bool a_is_transposed() const { return !patches && a.column_stride != 1 && k > 1; }
  /// Else each block of rows has to make the panels anew.
  bool has_panels_ready() const { return packed_b.format && !unpacks; }
};

/// The size of the fewest equal blocks of at most `limit` that cover `total`.
int64_t even_block(int64_t total, int64_t limit);

/// The columns must start a panel.
void multiply_part(const PreparedProduct& product, Range rows, Range columns);

}  // namespace plait::cpu
