// Gather, GatherElements and GatherND. The gradient of each is a scatter that adds.
#include <algorithm>

#include "ops/op_kit.h"
#include "ops/tensor/addressing.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"

namespace plait {
namespace {

enum Input { kX, kIndices };

void gather_items(KernelContext& c, const Addressing& addressing) {
  const int64_t width = addressing.width();
  const auto copy_batch = [&](int64_t first, std::span<const int64_t> offsets) {
    dispatch_size(c.output().dtype(), [&]<class T>() {
      const T* x = static_cast<const T*>(c.input(kX).raw());
      T* y = static_cast<T*>(c.output().raw()) + first * width;
      if (width == 1) {
        for (const int64_t offset : offsets) *y++ = x[offset];
      } else {
        for (const int64_t offset : offsets) y = std::copy_n(x + offset, width, y);
      }
    });
  };
  parallel_for(addressing.items(), width + 2,
               [&](int64_t begin, int64_t end) { addressing.visit(begin, end, copy_batch); });
}

void gather_shape(ShapeContext& c) {
  Dims shape = c.shape(kX);
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(kX));
  if (shape[axis].is_constant() && c.knows_value(kIndices) && c.value(kIndices).size() == 1)
    checked_index(c.ints(kIndices)[0], shape[axis].value(), axis);
  const Dims& indices = c.shape(kIndices);
  shape.insert(shape.erase(shape.begin() + axis), indices.begin(), indices.end());
  c.set_shape(0, std::move(shape));
}

void gather_kernel(KernelContext& c) {
  address_slices(c.input(kX), c.input(kIndices), c.attrs()[attr::axis],
                 [&](const Addressing& addressing) { gather_items(c, addressing); });
}

void gather_gradient(Builder& b, GradContext& g) {
  const Value x = g.input(kX);
  const Value indices = as_type(b, g.input(kIndices), DType::Int64);
  const int64_t given_axis = g.attrs()[attr::axis];
  const int64_t axis = has_rank(x) ? from_start(given_axis, x.rank()) : given_axis;
  if (axis == 0) {
    return g.set(kX, b.scatter_nd(running_gradient(b, g, kX), b.unsqueeze(indices, {-1}),
                                  g.output_grad(), {.reduction = "add"}));
  }
  if (!has_rank(x)) return g.set(kX, gradient_by_positions(b, g));

  // With the indexed axis in front, whole rows are added.
  Dims shape = x.shape();
  const Dim size = shape[axis];
  const Value tuples = b.reshape(indices, {-1, 1});
  shape[axis] = tuples.dim(0);
  const Value rows = move_axis(b, reshape_to(b, g.output_grad(), shape), static_cast<int>(axis), 0);
  shape.erase(shape.begin() + axis);
  shape.insert(shape.begin(), size);
  const Value zeros = b.constant_of_shape(shape, {.value = Tensor(x.dtype(), {1})});
  const Value sums = b.scatter_nd(zeros, tuples, rows, {.reduction = "add"});
  g.set(kX, move_axis(b, sums, 0, static_cast<int>(axis)));
}

void gather_elements_shape(ShapeContext& c) {
  c.set_shape(0, addressed_elements_shape(c));
}

void gather_elements_kernel(KernelContext& c) {
  address_elements(c.input(kX), c.input(kIndices), c.attrs()[attr::axis],
                   [&](const Addressing& addressing) { gather_items(c, addressing); });
}

void gather_elements_gradient(Builder& b, GradContext& g) {
  g.set(kX, b.scatter_elements(running_gradient(b, g, kX), g.input(kIndices), g.output_grad(),
                               {.axis = g.attrs()[attr::axis], .reduction = "add"}));
}

void gather_nd_shape(ShapeContext& c) {
  c.set_shape(0, addressed_tuples_shape(c, c.attrs()[attr::batch_dims]));
}

void gather_nd_kernel(KernelContext& c) {
  address_tuples(c.input(kX), c.input(kIndices), c.attrs()[attr::batch_dims],
                 [&](const Addressing& addressing) { gather_items(c, addressing); });
}

void gather_nd_gradient(Builder& b, GradContext& g) {
  // ScatterND has no batch axes.
  if (g.attrs()[attr::batch_dims] > 0) return g.set(kX, gradient_by_positions(b, g));
  g.set(kX, b.scatter_nd(running_gradient(b, g, kX), g.input(kIndices), g.output_grad(),
                         {.reduction = "add"}));
}

}  // namespace

void register_gather_ops(OpRegistry& r) {
  r.define(op::Gather)
      .shape(gather_shape)
      .kernel(gather_kernel)
      .gradient(gather_gradient)
      .with(Trait::MovesElements);
  r.define(op::GatherElements)
      .shape(gather_elements_shape)
      .kernel(gather_elements_kernel)
      .gradient(gather_elements_gradient)
      .with(Trait::MovesElements);
  r.define(op::GatherND)
      .shape(gather_nd_shape)
      .kernel(gather_nd_kernel)
      .gradient(gather_nd_gradient)
      .with(Trait::MovesElements);
}

}  // namespace plait
