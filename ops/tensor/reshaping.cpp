// Ops that read a shape, or give the same elements another.
#include <algorithm>

#include "ops/op_kit.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"

namespace plait {
namespace {

void identity_shape(ShapeContext& c) {
  c.output() = static_cast<const Type&>(c.input(0));
}

void identity_gradient(Builder&, GradContext& g) {
  g.set(0, g.output_grad());
}

// The sizes between the attributes start and end, which are clamped as a slice's bounds are.
template <class Size>
std::span<const Size> chosen_sizes(const Attributes& attrs, const std::vector<Size>& shape) {
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](AttributeHandle<int64_t> name) {
    return std::clamp<int64_t>(from_start(attrs[name], rank), 0, rank);
  };
  const int64_t start = bound(attr::start);
  const int64_t end = attrs.has(attr::end) ? std::max(bound(attr::end), start) : rank;
  return std::span(shape).subspan(start, end - start);
}

void shape_shape(ShapeContext& c) {
  c.set_shape(0, unknown_dims(1));
  const std::span<const Dim> sizes = chosen_sizes(c.attrs(), c.shape(0));
  c.set_shape(0, {sizes.size()});
  if (sizes.size() <= kMaxTrackedElements) c.output().elements.emplace(sizes.begin(), sizes.end());
}

void shape_kernel(KernelContext& c) {
  std::ranges::copy(chosen_sizes(c.attrs(), c.input(0).shape()), c.output().data<int64_t>());
}

void size_shape(ShapeContext& c) {
  c.set_shape(0, {});
  c.output().elements = Dims{product(c.shape(0))};
}

void size_kernel(KernelContext& c) {
  *c.output().data<int64_t>() = product(c.input(0).shape());
}

// The size at `open` that gives `target` as many elements as `source`. Sizes that both have cancel
// first, which keeps symbols out of the division, and gives an empty batch the usual answer.
Dim remaining_size(const Dims& source, const Dims& target, size_t open) {
  Dims dividend = source;
  Dims divisor;
  for (size_t i = 0; i < target.size(); ++i) {
    if (i == open) continue;
    const auto same = std::ranges::find(dividend, target[i]);
    if (same == dividend.end()) {
      divisor.push_back(target[i]);
    } else {
      dividend.erase(same);
    }
  }
  const Dim elements = product(dividend);
  const Dim others = product(divisor);
  const bool has_remainder = others.is_constant() && elements.is_constant() && others.value() > 0 &&
                             elements.value() % others.value() != 0;
  require(others != 0 && !has_remainder, "cannot reshape {} to {}", source, target);
  return elements / others;
}

void reshape_shape(ShapeContext& c) {
  const std::optional<Dims>& source = c.input(0).shape;
  Dims target = integer_list(c, 1, "shape");
  require(std::ranges::count(target, Dim(-1)) <= 1, "shape {} has more than one -1", target);
  for (size_t i = 0; i < target.size(); ++i) {
    Dim& size = target[i];
    if (!size.is_constant()) {
      // An expression is taken for the size itself, unless it can only be 0 or -1.
      if (provably_le(size, 0)) size = Dim::unknown();
    } else if (size == 0 && !c.attrs()[attr::allowzero]) {
      require(!source || i < source->size(), "the 0 at {} in shape {} has no dimension to copy", i,
              target);
      size = source ? (*source)[i] : Dim::unknown();
    } else {
      require(size.value() >= -1, "shape {} has a negative size other than -1", target);
    }
  }

  const auto open = std::ranges::find(target, Dim(-1));
  if (open != target.end()) {
    *open = source ? remaining_size(*source, target, open - target.begin()) : Dim::unknown();
  } else if (source) {
    require(may_equal(product(*source), product(target)), "cannot reshape {} to {}", *source,
            target);
  }
  c.set_shape(0, std::move(target));
}

void flatten_shape(ShapeContext& c) {
  c.set_shape(0, unknown_dims(2));
  const std::span<const Dim> shape = c.shape(0);
  const int64_t axis = c.attrs()[attr::axis];
  const int rows = axis == c.rank(0) ? c.rank(0) : normalize_axis(axis, c.rank(0));
  c.set_shape(0, {product(shape.first(rows)), product(shape.subspan(rows))});
}

void squeeze_shape(ShapeContext& c) {
  Dims shape = c.shape(0);
  if (!c.has_input(1)) {
    // Until every size is known to be 1 or not, neither is the rank.
    for (const Dim& size : shape) {
      if (size != 1 && may_equal(size, 1)) return;
    }
    std::erase(shape, Dim(1));
    return c.set_shape(0, std::move(shape));
  }
  const size_t count = integer_list(c, 1, "axes").size();
  const size_t removable =
      std::ranges::count_if(shape, [](const Dim& size) { return may_equal(size, 1); });
  require(count <= removable, "shape {} does not have {} axes of size 1", shape, count);
  if (count > 0 && !c.knows_value(1)) return c.set_shape(0, unknown_dims(shape.size() - count));
  Ints axes = count > 0 ? normalize_axes(c.ints(1), c.rank(0)) : Ints();
  std::ranges::sort(axes, std::greater());
  for (const int64_t axis : axes) {
    require(may_equal(shape[axis], 1), "axis {} of shape {} does not have size 1", axis,
            c.shape(0));
    shape.erase(shape.begin() + axis);
  }
  c.set_shape(0, std::move(shape));
}

void unsqueeze_shape(ShapeContext& c) {
  Dims shape = c.shape(0);
  const int64_t rank = c.rank(0) + std::ssize(integer_list(c, 1, "axes"));
  if (!c.knows_value(1)) return c.set_shape(0, unknown_dims(rank));
  Ints axes = normalize_axes(c.ints(1), rank);
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  c.set_shape(0, std::move(shape));
}

void reshape_gradient(Builder& b, GradContext& g) {
  g.set(0, reshape_like(b, g.output_grad(), g.input(0)));
}

OpDef& define_view(OpRegistry& r, OpHandle name, const ShapeRule& shape) {
  return r.define(name)
      .shape(shape)
      .kernel(copy_kernel)
      .gradient(reshape_gradient)
      .with(Trait::View)
      .with(Trait::MovesElements);
}

}  // namespace

void register_reshaping_ops(OpRegistry& r) {
  r.define(op::Shape)
      .shape(shape_shape)
      .kernel(shape_kernel)
      .shape_only(0)
      .no_gradient("it reads only a shape");
  r.define(op::Size)
      .shape(size_shape)
      .kernel(size_kernel)
      .shape_only(0)
      .no_gradient("it reads only a shape");
  define_view(r, op::Identity, identity_shape).gradient(identity_gradient);
  define_view(r, op::Reshape, reshape_shape);
  define_view(r, op::Flatten, flatten_shape);
  define_view(r, op::Squeeze, squeeze_shape);
  define_view(r, op::Unsqueeze, unsqueeze_shape);
}

}  // namespace plait
