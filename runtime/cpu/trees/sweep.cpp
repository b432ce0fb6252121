#include "runtime/cpu/trees/sweep.h"

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/trees/sweep.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

// A branch costs a vector of samples about what a step of a walk costs one.
bool sweep_pays(const CompactForest::Tree& tree) {
  return tree.size / 2 <= kLanes * tree.depth;
}

void sweep_tree(const CompactForest::Node* nodes, int32_t size, const int32_t* keys, int64_t rows,
                int32_t* leaves) {
  constexpr int kVectors = 8;
  static_assert(kTreeBlockRows % (kVectors * kLanes) == 0);
  for (int64_t top = 0; top < rows; top += kVectors * kLanes) {
    VecOf<int32_t> at[kVectors];
    PLAIT_UNROLLED
    for (auto& vector : at) vector = hn::Zero(kIntTag);
    for (int32_t i = 0; i < size; ++i) {
      const CompactForest::Node node = nodes[i];
      if (node.distance == 0) continue;
      const int32_t* column = keys + node.column * kTreeBlockRows + top;
      const auto here = hn::Set(kIntTag, i), threshold = hn::Set(kIntTag, node.threshold);
      const auto left = hn::Set(kIntTag, i + node.distance);
      const auto right = hn::Set(kIntTag, i + node.distance + 1);
      PLAIT_UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        const auto next = hn::IfThenElse(hn::Gt(load(column + v * kLanes), threshold), right, left);
        at[v] = hn::IfThenElse(hn::Eq(at[v], here), next, at[v]);
      }
    }
    PLAIT_UNROLLED
    for (int v = 0; v < kVectors; ++v) store(at[v], leaves + top + v * kLanes);
  }
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(bool, sweep_pays, (const CompactForest::Tree& tree), (tree))
PLAIT_DISPATCH(void, sweep_tree,
               (const CompactForest::Node* nodes, int32_t size, const int32_t* keys, int64_t rows,
                int32_t* leaves),
               (nodes, size, keys, rows, leaves))
}  // namespace plait::cpu::simd
#endif
