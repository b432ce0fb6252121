// Sort and Bucketize.
#include "base/parallel.h"
#include "ops/op_kit.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

void sort_shape(ShapeContext& c) {
  normalize_axis(c.attrs()[attr::axis], c.rank(0));
  c.set_shape(0, c.shape(0));
  c.set_shape(1, c.shape(0));
}

Results decompose_sort(Builder& b, const OpCall& c) {
  const int64_t axis = c.attrs[attr::axis];
  const auto [values, indices] = b.top_k(c.input(0), size_along(b, c.input(0), axis),
                                         {.axis = axis, .largest = c.attrs[attr::descending]});
  return {values, indices};
}

void bucketize_shape(ShapeContext& c) {
  c.set_shape(0, c.shape(0));
  require(c.rank(1) == 1, "the boundaries need to be a vector, got shape {}", c.shape(1));
}

// Boundaries that are not sorted still give a definite answer, which std::lower_bound does not
// promise. No comparison with NaN holds, so it lands in the last bucket.
template <class T>
int64_t bucket_of(T x, std::span<const T> boundaries, bool right) {
  int64_t low = 0;
  int64_t high = std::ssize(boundaries);
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (right ? x < boundaries[middle] : x <= boundaries[middle]) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

void bucketize_kernel(KernelContext& c) {
  const bool right = c.attrs()[attr::right];
  int64_t* buckets = c.output().data<int64_t>();
  dispatch_numeric(c.input(0).dtype(), [&]<class T>() {
    const T* x = c.input(0).data<T>();
    const std::span<const T> boundaries = c.input(1).values<T>();
    parallel_for(c.output().size(), 16, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) buckets[i] = bucket_of(x[i], boundaries, right);
    });
  });
}

Results decompose_bucketize(Builder& b, const OpCall& c) {
  const Value x = b.unsqueeze(c.input(0), {-1});
  const Value is_below = b.op(c.attrs[attr::right] ? op::Less : op::LessOrEqual, {x, c.input(1)});
  return b.reduce_sum(b.cast(b.logical_not(is_below), DType::Int64), {-1}, {.keepdims = false});
}

}  // namespace

void register_ordering_ops(OpRegistry& r) {
  r.define(op::Sort).shape(sort_shape).decompose(decompose_sort);
  r.define(op::Bucketize)
      .shape(bucketize_shape)
      .kernel(bucketize_kernel)
      .decompose(decompose_bucketize)
      .with(Trait::Widened)
      .no_gradient("it gives only indices");
}

}  // namespace plait
