// Ops that pick elements by their values, on CUB's sort and running sum.
#include <bit>

#include "runtime/cuda/kernels/cub.h"
#include "runtime/cuda/map_program.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

using kernels::Bits;
using kernels::Lines;

// Calls an algorithm of CUB twice: to learn how much scratch memory it needs, and to run it.
template <class Algorithm>
void run_cub(std::string_view name, const Algorithm& algorithm) {
  Queue& queue = *Queue::current();
  size_t bytes = 0;
  check(algorithm(nullptr, bytes, queue.cuda_stream()), name);
  check(algorithm(queue.scratch(bytes), bytes, queue.cuda_stream()), name);
}

// The running count of the marks, and its end, for which the host has to wait.
struct Tally {
  explicit Tally(const Tensor& marks) : totals(temporary(DType::Int64, {marks.size()})) {
    if (marks.size() == 0) return;
    run_cub("cub::DeviceScan", [&](void* scratch, size_t& bytes, cudaStream_t stream) {
      return kernels::running_sums(scratch, bytes, marks.data<int64_t>(), totals.data<int64_t>(),
                                   marks.size(), stream);
    });
    const Tensor last = Tensor::borrow_cuda(DType::Int64, {}, address(totals, marks.size() - 1));
    count = last.to_host().item<int64_t>();
  }

  /// One coordinate of each mark.
  void list(int64_t stride, int64_t size, void* target) const {
    launch(kernels::ListRises{totals.data<int64_t>(), totals.size(), stride, size,
                              static_cast<int64_t*>(target)});
  }

  Tensor totals;
  int64_t count = 0;
};

Tensor sort_items(const Tensor& x, const Lines& lines, int64_t first_line, const Tensor& items,
                  bool descending) {
  Tensor keys = temporary(DType::Int64, items.shape());
  launch(kernels::SortKeys{array_of(x), lines, first_line, items.data<int64_t>(), items.size(),
                           descending, static_cast<Bits*>(keys.raw())});
  return sort_by_key(keys, items).values;
}

void non_zero_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const Tally tally(cast(cast(x, DType::Bool), DType::Int64));
  Tensor indices = device_tensor(DType::Int64, {x.rank(), tally.count});
  const Ints strides = strides_of(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis)
    tally.list(strides[axis], x.dim(axis), address(indices, axis * tally.count));
  c.set_output(0, std::move(indices));
}

// All elements are sorted by value, and then by their line.
void top_k_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const int64_t axis = c.attrs()[attr::axis];
  const Lines lines = lines_along(x.shape(), axis);
  Tensor items = sort_items(x, lines, 0, positions(x.size()), c.attrs()[attr::largest]);
  if (lines.count() > 1) {
    MapProgram line_of;
    const MapProgram::Register item = line_of.input(0, DType::Int64);
    line_of.apply(MapOp::Div, item, line_of.constant(Tensor::scalar(lines.size)));
    Tensor keys = temporary(DType::Int64, items.shape());
    run_program(line_of, {items}, keys);
    items = sort_by_key(keys, items, std::bit_width(static_cast<Bits>(lines.count()))).values;
  }
  launch(kernels::TakeFirst{array_of(x), lines, items.data<int64_t>(),
                            c.output().dim(static_cast<int>(axis)), c.output(0).raw(),
                            c.output(1).data<int64_t>()});
}

// Sorting by each element of the slices in turn, from their last, orders them as a dictionary does.
Tensor sort_slices(const Tensor& x, const Lines& lines) {
  Tensor slices = device_tensor(DType::Int64, {lines.size});
  copy_elements(positions(lines.size), slices);
  for (int64_t line = lines.count() - 1; line >= 0; --line) {
    copy_elements(sort_items(x, lines, line, slices, false), slices);
    Queue::current()->reuse_scratch();
  }
  return slices;
}

void unique_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const bool flat = !c.attrs().has(attr::axis);
  Shape shape = flat ? Shape{x.size()} : x.shape();
  const int axis = flat ? 0 : normalize_axis(c.attrs()[attr::axis], x.rank());
  const Lines lines = lines_along(shape, axis);
  const Tensor slices = sort_slices(x, lines);
  Tensor marks = temporary(DType::Int64, {lines.size});
  launch(kernels::MarkDistinct{array_of(x), lines, slices.data<int64_t>(), marks.data<int64_t>()});
  const Tally tally(marks);
  const int64_t groups = shape[axis] = tally.count;
  Tensor starts = temporary(DType::Int64, {groups});
  tally.list(1, lines.size, starts.raw());

  Tensor firsts = device_tensor(DType::Int64, {groups});
  Tensor inverse = device_tensor(DType::Int64, {lines.size});
  Tensor counts = device_tensor(DType::Int64, {groups});
  const auto describe_in = [&](const Tensor& order) {
    launch(kernels::DescribeGroups{slices.data<int64_t>(), lines.size, starts.data<int64_t>(),
                                   order.data<int64_t>(), groups, firsts.data<int64_t>(),
                                   inverse.data<int64_t>(), counts.data<int64_t>()});
  };
  const Tensor by_value = positions(groups);
  describe_in(by_value);
  if (!c.attrs()[attr::sorted]) describe_in(sort_by_key(firsts, by_value).values);

  Tensor values = device_tensor(x.dtype(), shape);
  launch(kernels::Gather{array_of(x),
                         firsts.data<int64_t>(),
                         lines.inner,
                         lines.size * lines.inner,
                         {lines.outer, groups, lines.inner},
                         values.raw()});
  int output = 0;
  for (Tensor* result : {&values, &firsts, &inverse, &counts})
    c.set_output(output++, std::move(*result));
}

void bucketize_kernel(KernelContext& c) {
  launch(kernels::Bucketize{array_of(c.input(0)), c.output().size(), array_of(c.input(1)),
                            c.input(1).size(), c.attrs()[attr::right], c.output().data<int64_t>()});
}

}  // namespace

Sorted sort_by_key(const Tensor& keys, const Tensor& values, int key_bits) {
  if (keys.size() < 2) return {keys, values};
  Sorted sorted{temporary(DType::Int64, keys.shape()), temporary(DType::Int64, keys.shape())};
  run_cub("cub::DeviceRadixSort", [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    return kernels::sort_pairs(scratch, bytes, static_cast<const Bits*>(keys.raw()),
                               static_cast<Bits*>(sorted.keys.raw()), values.data<int64_t>(),
                               sorted.values.data<int64_t>(), keys.size(), key_bits, stream);
  });
  return sorted;
}

void add_ordering(Rules& rules) {
  rules.add(op::NonZero, non_zero_kernel);
  rules.add(op::TopK, top_k_kernel).on_host({1});
  rules.add(op::Unique, unique_kernel);
  rules.add(op::Bucketize, bucketize_kernel);
}

}  // namespace plait::cuda
