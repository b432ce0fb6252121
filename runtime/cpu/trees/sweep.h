#pragma once

#include "runtime/cpu/trees/compact_forest.h"

namespace plait::cpu {

/// So many samples go through one tree before the next. Their keys lie column by column.
constexpr int64_t kTreeBlockRows = 128;

namespace simd {

/// Whether a sweep is quicker than walking the tree, on this CPU.
bool sweep_pays(const CompactForest::Tree& tree);

/// Finds the leaves of a block of samples, a vector of them at a time, by visiting every branch and
/// moving on the samples that are at it. That needs no gather, which is no quicker than its loads.
void sweep_tree(const CompactForest::Node* nodes, int32_t size, const int32_t* keys, int64_t rows,
                int32_t* leaves);

}  // namespace simd
}  // namespace plait::cpu
