// Reductions, ArgMax and ArgMin, and running totals.
#include "ops/math/reductions.h"

#include <algorithm>

#include "ir/convert.h"
#include "runtime/cuda/axes.h"
#include "runtime/cuda/op_handles.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

using kernels::Combine;

// The type of a part's result. Floats stay as the kernel has combined them, so they round once.
DType partial_type(DType dtype) {
  if (is_float(dtype)) return DType::Float64;
  return dtype == DType::Bool ? DType::Int64 : widened(dtype);
}

Kernel reduction_kernel(Combine combine) {
  return [combine](KernelContext& c) {
    const Tensor& x = c.input(0);
    Shape kept = x.shape();
    const Ints given = c.has_input(1) ? c.ints(1) : Ints();
    for (const int64_t axis : reduced_axes(c.attrs(), given, x.rank())) kept[axis] = 1;
    reduce(combine, x, kept, c.output());
  };
}

void sum_to_shape_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  if (x.size() == c.output().size()) return copy_elements(x, c.output());
  Shape kept = c.output().shape();
  kept.insert(kept.begin(), x.rank() - kept.size(), 1);
  reduce(Combine::Sum, x, kept, c.output());
}

Kernel extreme_kernel(bool largest) {
  return [largest](KernelContext& c) {
    const Tensor& x = c.input(0);
    const kernels::Lines lines = lines_along(x.shape(), c.attrs()[attr::axis]);
    require(lines.size > 0, "the axis has no elements to choose from, in shape {}", x.shape());
    launch(kernels::FindExtreme{array_of(x), lines, largest, c.attrs()[attr::select_last_index],
                                c.output().data<int64_t>()});
  };
}

Kernel cumulative_kernel(Combine combine) {
  return [combine](KernelContext& c) {
    const Tensor& x = c.input(0);
    launch(kernels::Accumulate{array_of(x), array_of(c.output()),
                               lines_along(x.shape(), c.ints(1)[0]), combine,
                               c.attrs()[attr::exclusive], c.attrs()[attr::reverse]});
  };
}

}  // namespace

int64_t parts_of_sums(int64_t results, int64_t terms, int lanes, int64_t fewest_terms) {
  constexpr int64_t kThreadsToFillDevice = 1 << 17;
  return std::max<int64_t>(std::min(kThreadsToFillDevice / results, terms / fewest_terms) / lanes,
                           1);
}

void reduce(Combine combine, const Tensor& x, const Shape& kept_shape, Tensor& y) {
  Axes kept(1), reduced(1);
  int64_t stride = 1;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t size = x.shape()[axis];
    (kept_shape[axis] == size ? kept : reduced).add_outer(size, {stride});
    stride *= size;
  }
  kernels::Reduce pass{array_of(x), array_of(y), kept.strides(), reduced.strides(), combine};
  const int64_t results = pass.kept.count, terms = pass.reduced.count;
  if (results == 0) return;
  // Threads share a result if its terms lie side by side. Otherwise the results do.
  pass.lanes = pass.reduced.strides[0] == 1 ? kernels::lanes_for(terms) : 1;
  pass.parts = parts_of_sums(results, terms, pass.lanes, /*fewest_terms=*/64);
  if (pass.parts == 1) return launch(pass);

  const Tensor partial = temporary(partial_type(x.dtype()), {pass.parts, results});
  pass.y = array_of(partial);
  launch(pass);
  reduce(combine == Combine::SumOfSquares ? Combine::Sum : combine, partial, {1, results}, y);
}

void add_reductions(Rules& rules) {
  rules.add(op::ReduceSum, reduction_kernel(Combine::Sum)).on_host({1});
  rules.add(op::cuda::WideSum, reduction_kernel(Combine::Sum)).on_host({1});
  rules.add(op::ReduceProd, reduction_kernel(Combine::Product)).on_host({1});
  rules.add(op::ReduceMax, reduction_kernel(Combine::Max)).on_host({1});
  rules.add(op::ReduceMin, reduction_kernel(Combine::Min)).on_host({1});
  rules.add(op::SumToShape, sum_to_shape_kernel);
  rules.add(op::ArgMax, extreme_kernel(true));
  rules.add(op::ArgMin, extreme_kernel(false));
  rules.add(op::CumSum, cumulative_kernel(Combine::Sum)).on_host({1});
  rules.add(op::CumProd, cumulative_kernel(Combine::Product)).on_host({1});
}

}  // namespace plait::cuda
