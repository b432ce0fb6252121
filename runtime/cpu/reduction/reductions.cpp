// Sums of float32 tensors over any axes, as sums of rows and of columns.
#include <algorithm>
#include <numeric>

#include "base/parallel.h"
#include "ir/axes.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/rows.h"

namespace plait::cpu {
namespace {

// Sums [outer, count, inner] over its middle axis.
struct Pass {
  int64_t outer, count, inner;
};

// One pass for each stretch of reduced axes, the innermost first.
std::vector<Pass> plan_passes(const Shape& shape, const std::vector<bool>& reduced) {
  std::vector<Pass> passes;
  int64_t inner = 1;
  for (size_t axis = shape.size(); axis > 0;) {
    int64_t count = 1;
    for (; axis > 0 && (reduced[axis - 1] || shape[axis - 1] == 1); --axis)
      count *= shape[axis - 1];
    const int64_t outer = product(std::span(shape).first(axis));
    // Threads that shared a tall matrix by columns would each read what the other has just written.
    constexpr int64_t kFewestRows = 128;
    const bool is_tall = outer == 1 && inner > 1 && count >= kFewestRows;
    const int64_t parts = is_tall ? std::gcd(count, int64_t{16}) : 1;
    if (parts > 1) passes.push_back({parts, count / parts, inner});
    if (count != 1) passes.push_back({outer, parts > 1 ? parts : count, inner});
    if (axis > 0) inner *= shape[--axis];
  }
  return passes;
}

void run_pass(const Pass& pass, const float* x, float* y) {
  constexpr int64_t kStrip = 64;
  const auto [outer, count, inner] = pass;
  const int64_t strips = pieces_for(inner, kStrip), cost = count * std::min(inner, kStrip) / 2 + 8;
  parallel_for(outer * strips, cost, [&](int64_t begin, int64_t end) {
    // The strips that a thread has of one matrix are summed together.
    for (int64_t item = begin; item < end;) {
      const int64_t i = item / strips, next = std::min(end, (i + 1) * strips);
      const int64_t left = (item - i * strips) * kStrip;
      const int64_t right = std::min(inner, (next - i * strips) * kStrip);
      if (inner == 1) {
        y[i] = simd::sum(x + i * count, count);
      } else {
        simd::sum_columns(x + i * count * inner + left, inner, count, right - left,
                          y + i * inner + left);
      }
      item = next;
    }
  });
}

void sum_kernel(KernelContext& c, const std::function<std::vector<bool>()>& reduced_axes) {
  const Tensor& x = c.input(0);
  float* y = c.output().data<float>();
  if (x.size() == 0) {
    std::fill_n(y, c.output().size(), 0.0f);
    return;
  }
  const auto& passes = state_for_shapes<std::vector<Pass>>(
      c, [&] { return plan_passes(x.shape(), reduced_axes()); });
  if (passes.empty()) return copy_elements(x, c.output());
  // Each pass at least halves what is left, so twice the first's result holds them all.
  const int64_t first_size = passes.size() > 1 ? passes[0].outer * passes[0].inner : 0;
  auto* spare = static_cast<float*>(host_of(c).scratch(2 * first_size * sizeof(float)));
  const float* source = x.data<float>();
  for (const Pass& pass : passes) {
    float* target = &pass == &passes.back() ? y : spare;
    run_pass(pass, source, target);
    source = target;
    if (target == spare) spare += pass.outer * pass.inner;
  }
}

Kernel reduce_sum_kernel(const NodeRef& node, std::vector<bool>&) {
  const Ints axes = node.input(1) ? known_ints(node.input(1)) : Ints();
  const bool all = axes.empty() && !node.attrs()[attr::noop_with_empty_axes];
  return [=](KernelContext& c) {
    sum_kernel(c, [&] {
      std::vector<bool> reduced(c.input(0).rank(), all);
      for (const int64_t axis : axes) reduced[normalize_axis(axis, c.input(0).rank())] = true;
      return reduced;
    });
  };
}

Kernel sum_to_shape_kernel(const NodeRef&, std::vector<bool>&) {
  return [](KernelContext& c) {
    sum_kernel(c, [&] {
      std::vector<bool> reduced(c.input(0).rank(), true);
      for (int back = 1; back <= c.output().rank(); ++back)
        reduced[reduced.size() - back] = c.output().dim(-back) == 1;
      return reduced;
    });
  };
}

}  // namespace

void add_reductions(Rules& rules) {
  const auto on_floats = [](const NodeRef& node) {
    return node.input(0).dtype() == DType::Float32;
  };
  rules.kernels.push_back({op::ReduceSum, reduce_sum_kernel, [=](const NodeRef& node) {
                             return on_floats(node) &&
                                    (!node.input(1) || known_value(node.input(1)));
                           }});
  rules.kernels.push_back({op::SumToShape, sum_to_shape_kernel, on_floats});
}

}  // namespace plait::cpu
