// Ops that move elements. Indices are checked on the device, so that the host need not wait.
#include <bit>

#include "builder/scope.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"
#include "runtime/cuda/axes.h"
#include "runtime/cuda/rules.h"
#include "runtime/op_handles.h"

namespace plait::cuda {
namespace {

using kernels::Fault;
using Component = kernels::Locate::Component;

enum Input { kX, kIndices, kUpdates };

// The wording is that of the reference kernels.

std::string describe_index(const Fault& fault) {
  const auto [index, axis, size, extent] = fault.values;
  return message("index {} is out of range for axis {} of size {}", index, axis, size);
}

std::string describe_window(const Fault& fault) {
  const auto [start, axis, limit, extent] = fault.values;
  return message("a window of {} from index {} is out of range for axis {} of size {}", extent,
                 start, axis, limit + extent - 1);
}

std::string describe_length(const Fault& fault) {
  return message("length {} is outside [0, {}]", fault.values[0], fault.values[2] - 1);
}

template <Queue::Describe describe>
std::string describe_unsigned(const Fault& fault) {
  if (fault.values[0] >= 0) return describe(fault);
  return message("index {} is out of range for any size", static_cast<uint64_t>(fault.values[0]));
}

// An offset for each position of `base`, from as many tuples of indices.
template <Queue::Describe describe>
Tensor locate(const Tensor& indices, const Axes& base, const std::vector<Component>& components) {
  require(components.size() <= kernels::kMaxTuple,
          "on CUDA, a tuple may have at most {} indices, got {}", kernels::kMaxTuple,
          components.size());
  const bool is_unsigned = indices.dtype() == DType::UInt64;
  kernels::Locate arguments{array_of(indices), base.strides(), static_cast<int>(components.size())};
  std::ranges::copy(components, arguments.components);
  arguments.wraps = describe == describe_index && !is_unsigned;
  arguments.site =
      Queue::current()->fault_site(is_unsigned ? describe_unsigned<describe> : describe);
  Tensor offsets = temporary(DType::Int64, {arguments.base.count});
  arguments.offsets = offsets.data<int64_t>();
  launch(arguments);
  return offsets;
}

Axes zeros(int64_t count) {
  Axes axes(1);
  axes.add_outer(count, {0});
  return axes;
}

// Gathers and scatters

// Where in x each item of the result, or of the updates, is. An item is `run` elements.
struct Items {
  Tensor offsets;
  int64_t run;
};

Items single_elements(const KernelContext& c) {
  const Shape& x = c.input(kX).shape();
  const Tensor& indices = c.input(kIndices);
  const int along = normalize_axis(c.attrs()[attr::axis], indices.rank());
  const Ints strides = strides_of(x);
  Axes base(1);
  for (int axis = indices.rank() - 1; axis >= 0; --axis)
    base.add_outer(indices.dim(axis), {axis == along ? 0 : strides[axis]});
  return {locate<describe_index>(indices, base, {{x[along], strides[along], along}}), 1};
}

Items slices_at_tuples(const KernelContext& c) {
  const std::span<const int64_t> x = c.input(kX).shape();
  const Tensor& indices = c.input(kIndices);
  const int64_t batch_axes = value_or(c.attrs(), attr::batch_dims, 0);
  const int64_t end = batch_axes + indices.dim(-1);
  const std::span<const int64_t> tuples = std::span(indices.shape()).first(indices.rank() - 1);
  Axes base = zeros(product(tuples.subspan(batch_axes)));
  base.add_outer(product(tuples.first(batch_axes)), {product(x.subspan(batch_axes))});
  std::vector<Component> components;
  for (int64_t axis = batch_axes; axis < end; ++axis)
    components.push_back({x[axis], product(x.subspan(axis + 1)), axis});
  return {locate<describe_index>(indices, base, components), product(x.subspan(end))};
}

void gather_kernel(KernelContext& c) {
  const Tensor &x = c.input(kX), &indices = c.input(kIndices);
  const int axis = normalize_axis(c.attrs()[attr::axis], x.rank());
  const auto [outer, size, inner] = lines_along(x.shape(), axis);
  const Tensor offsets = locate<describe_index>(indices, zeros(indices.size()), {{size, 1, axis}});
  launch(kernels::Gather{array_of(x),
                         offsets.data<int64_t>(),
                         inner,
                         size * inner,
                         {outer, indices.size(), inner},
                         c.output().raw()});
}

template <Items (*find)(const KernelContext&)>
void gather_items_kernel(KernelContext& c) {
  const auto [offsets, run] = find(c);
  launch(kernels::Gather{array_of(c.input(kX)),
                         offsets.template data<int64_t>(),
                         1,
                         0,
                         {1, offsets.size(), run},
                         c.output().raw()});
}

kernels::Combine reduction_of(const Attributes& attrs) {
  using enum kernels::Combine;
  const std::string& name = attrs[attr::reduction];
  if (name == "none") return Last;
  if (name == "add") return Sum;
  if (name == "mul") return Product;
  return name == "max" ? Max : Min;
}

template <Items (*find)(const KernelContext&)>
void scatter_items_kernel(KernelContext& c) {
  Tensor& y = c.output();
  copy_elements(c.input(kX), y);
  const Items items = find(c);
  const int64_t count = items.offsets.size();
  const int key_bits = std::bit_width(static_cast<uint64_t>(y.size()));
  const Sorted sorted = sort_by_key(items.offsets, positions(count), key_bits);
  launch(kernels::Scatter{array_of(y), array_of(c.input(kUpdates)).data,
                          sorted.keys.data<int64_t>(), sorted.values.data<int64_t>(), count,
                          items.run, reduction_of(c.attrs())});
}

// The dynamic ops

enum class Direction { OutOfWhole, IntoWhole };

void copy_dynamic(const KernelContext& c, const Tensor& whole, const Tensor& window,
                  Direction direction) {
  const int rank = whole.rank();
  const Ints strides = strides_of(whole.shape());
  std::vector<Component> components;
  for (const int64_t axis : normalize_axes(c.attrs()[attr::axes], rank)) {
    const int64_t extent = aligned_dim(window, static_cast<int>(axis), rank);
    components.push_back({whole.shape()[axis] - extent + 1, strides[axis], axis, extent});
  }
  const Tensor origin = locate<describe_window>(c.input(kIndices), zeros(1), components);

  const bool reads = direction == Direction::OutOfWhole;
  Axes axes(2);
  int64_t dense = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const int64_t size = aligned_dim(window, axis, rank);
    axes.add_outer(size, reads ? Ints{strides[axis], dense} : Ints{dense, strides[axis]});
    dense *= size;
  }
  axes.for_each_walk([&](const kernels::Walk& walk, const Ints& offsets) {
    kernels::Copy copy{.walk = walk, .width = static_cast<int>(size_of(whole.dtype()))};
    copy.from = address(reads ? whole : window, offsets[0]);
    copy.to = address(reads ? window : whole, offsets[1]);
    (reads ? copy.from_offset : copy.to_offset) = origin.data<int64_t>();
    launch(copy);
  });
}

void dynamic_slice_kernel(KernelContext& c) {
  copy_dynamic(c, c.input(kX), c.output(), Direction::OutOfWhole);
}

void dynamic_update_kernel(KernelContext& c) {
  copy_elements(c.input(kX), c.output());
  copy_dynamic(c, c.output(), c.input(kUpdates), Direction::IntoWhole);
}

void reverse_sequence_kernel(KernelContext& c) {
  const Tensor &x = c.input(kX), &given = c.input(kIndices);
  const int time_axis = static_cast<int>(c.attrs()[attr::time_axis]);
  const Tensor lengths =
      locate<describe_length>(given, zeros(given.size()), {{x.dim(time_axis) + 1, 1}});
  launch(kernels::ReverseSequences{array_of(x), c.output().raw(), lengths.data<int64_t>(),
                                   lines_along(x.shape(), 1), time_axis == 0});
}

void range_kernel(KernelContext& c) {
  const DType dtype = c.output().dtype();
  const auto number = [&](int input) {
    return is_float(dtype) ? bits_of(c.input(input)) : c.ints(input)[0];
  };
  launch(kernels::Range{array_of(c.output()), c.output().size(), number(0), number(2)});
}

}  // namespace

void add_movement(Rules& rules) {
  // These reference kernels do all of their work through StridedCopy, which knows the device.
  const auto add_strided = [&](std::string op, std::initializer_list<int> host_inputs) {
    rules.add(op, registry().get(op).reference_kernel).on_host(host_inputs);
  };
  add_strided(op::Concat, {});
  add_strided(op::ConstantOfShape, {0});
  add_strided(op::Expand, {1});
  add_strided(op::Pad, {1, 3});
  add_strided(op::Slice, {1, 2, 3, 4});
  add_strided(op::Split, {1});
  add_strided(op::Tile, {1});
  add_strided(op::Transpose, {});
  rules
      .add_maker(op::WriteStoredCache,
                 [](const NodeRef& node, auto&) { return op_of(node).reference_kernel; })
      .on_host({2, 3});
  rules.fusions.push_back(stored_cache_pattern());

  rules.add(op::CheckedLengths, registry().get(op::CheckedLengths).reference_kernel)
      .on_host({0})
      .unrecordable();
  rules.add(op::Gather, gather_kernel);
  rules.add(op::GatherElements, gather_items_kernel<single_elements>);
  rules.add(op::GatherND, gather_items_kernel<slices_at_tuples>);
  rules.add(op::ScatterElements, scatter_items_kernel<single_elements>);
  rules.add(op::ScatterND, scatter_items_kernel<slices_at_tuples>);
  rules.add(op::DynamicSlice, dynamic_slice_kernel);
  rules.add(op::DynamicUpdate, dynamic_update_kernel);
  rules.add(op::ReverseSequence, reverse_sequence_kernel);
  rules.add(op::Range, range_kernel).on_host({0, 1, 2});
}

}  // namespace plait::cuda
