// SquaredNorms: the sum of the squares of each of several tensors. One such pass over a step's
// gradients serves both to clip them and to see that they are finite.
#pragma GCC optimize("O3")

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "ops/op_kit.h"
#include "ops/training/families.h"

namespace plait {
namespace {

// Blocks are summed on their own, so the result is accurate, and the same on any number of threads.
constexpr int64_t kBlock = 4096;

template <class Sum, class T>
double sum_of_squares(const T* x, int64_t count) {
  constexpr int kLanes = 32;
  std::array<Sum, kLanes> lanes{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int k = 0; k < kLanes; ++k) lanes[k] += Sum{x[i + k]} * x[i + k];
  }
  for (int k = 0; i + k < count; ++k) lanes[k] += Sum{x[i + k]} * x[i + k];
  return std::accumulate(lanes.begin(), lanes.end(), 0.0);
}

template <class T>
double block_sum(const T* x, int64_t count) {
  const double sum = sum_of_squares<T>(x, count);
  // The square of a finite float32 may overflow.
  return std::isinf(sum) ? sum_of_squares<double>(x, count) : sum;
}

template <class T>
double squared_norm(std::span<const T> x) {
  const int64_t size = std::ssize(x);
  if (size <= kBlock) return block_sum(x.data(), size);
  Floats sums((size + kBlock - 1) / kBlock);
  parallel_for(std::ssize(sums), kBlock, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      sums[i] = block_sum(x.data() + i * kBlock, std::min(kBlock, size - i * kBlock));
    }
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void squared_norms_shape(ShapeContext& c) {
  require(c.input_count() > 0, "needs at least one tensor");
  c.set_shape(0, {c.input_count()});
}

void squared_norms_kernel(KernelContext& c) {
  for (int i = 0; i < c.input_count(); ++i) {
    dispatch_float(c.input(i).dtype(), [&]<class T>() {
      c.output().data<double>()[i] = squared_norm(c.input(i).values<T>());
    });
  }
}

Results decompose_squared_norms(Builder& b, const OpCall& c) {
  std::vector<Value> norms;
  for (const Value& x : c.inputs) {
    norms.push_back(b.reduce_sum_square(b.reshape(as_type(b, x, DType::Float64), {-1})));
  }
  return b.concat(norms, 0);
}

}  // namespace

void register_squared_norms(OpRegistry& r) {
  r.define(op::SquaredNorms)
      .shape(squared_norms_shape)
      .kernel(squared_norms_kernel)
      .decompose(decompose_squared_norms)
      .with(Trait::Widened);
}

}  // namespace plait
