// ScatterElements, ScatterND and TensorScatter. Updates are applied in order, on one thread, so
// that repeated indices give the same result every time.
#include <complex>

#include "ops/op_kit.h"
#include "ops/tensor/addressing.h"
#include "ops/tensor/element_types.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"

namespace plait {
namespace {

enum Input { kX, kIndices, kUpdates };
enum class Reduction { None, Add, Mul, Max, Min };

Reduction reduction_of(const Attributes& attrs) {
  const std::string& name = attrs[attr::reduction];
  if (name == "none") return Reduction::None;
  if (name == "add") return Reduction::Add;
  if (name == "mul") return Reduction::Mul;
  if (name == "max") return Reduction::Max;
  require(name == "min", "reduction needs to be none, add, mul, max or min, got '{}'", name);
  return Reduction::Min;
}

// y = combine(y, update) for each addressed element.
template <class T, class Combine>
void apply_updates(const Addressing& addressing, const Tensor& updates, Tensor& y,
                   Combine combine) {
  addressing.visit(0, addressing.items(), [&](int64_t first, std::span<const int64_t> offsets) {
    const int64_t width = addressing.width();
    const T* update = static_cast<const T*>(updates.raw()) + first * width;
    for (const int64_t offset : offsets) {
      T* target = static_cast<T*>(y.raw()) + offset;
      for (int64_t i = 0; i < width; ++i) target[i] = combine(target[i], update[i]);
      update += width;
    }
  });
}

void reduce_updates(Reduction reduction, const Addressing& addressing, const Tensor& updates,
                    Tensor& y) {
  const auto reduce_as = [&]<class T>() {
    const auto apply = [&](auto combine) { apply_updates<T>(addressing, updates, y, combine); };
    if (reduction == Reduction::Add) apply([](T a, T b) { return a + b; });
    if (reduction == Reduction::Mul) apply([](T a, T b) { return a * b; });
    if constexpr (std::is_arithmetic_v<T>) {
      // b != b lets a NaN update through; a NaN that is there already stays.
      if (reduction == Reduction::Max) apply([](T a, T b) { return b > a || b != b ? b : a; });
      if (reduction == Reduction::Min) apply([](T a, T b) { return b < a || b != b ? b : a; });
    }
  };
  if (y.dtype() == DType::Complex64) return reduce_as.operator()<std::complex<float>>();
  if (y.dtype() == DType::Complex128) return reduce_as.operator()<std::complex<double>>();
  dispatch_numeric(y.dtype(), reduce_as);
}

void scatter_items(KernelContext& c, const Addressing& addressing) {
  const Tensor& updates = c.input(kUpdates);
  Tensor& y = c.output();
  copy_elements(c.input(kX), y);
  const Reduction reduction = reduction_of(c.attrs());
  if (reduction == Reduction::None) {
    return dispatch_size(y.dtype(), [&]<class T>() {
      apply_updates<T>(addressing, updates, y, [](const T&, const T& update) { return update; });
    });
  }
  // Not Trait::Widened, which would also convert all of x for a plain write.
  const DType wide = computed_type(y.dtype());
  if (wide == y.dtype()) return reduce_updates(reduction, addressing, updates, y);
  Tensor wide_y = y.astype(wide);
  reduce_updates(reduction, addressing, updates.astype(wide), wide_y);
  convert(wide_y, y);
}

void start_scatter_shape(ShapeContext& c) {
  const Reduction reduction = reduction_of(c.attrs());
  const DType dtype = c.dtype(kX);
  const bool compares = reduction == Reduction::Max || reduction == Reduction::Min;
  require(
      reduction == Reduction::None || (dtype != DType::String && !(compares && is_complex(dtype))),
      "the reduction '{}' has no meaning for {}", c.attrs()[attr::reduction], dtype);
  same_shape(c);
}

void require_updates_shape(const ShapeContext& c, const Dims& needed) {
  require(may_equal(c.shape(kUpdates), needed), "updates need shape {}, got {}", needed,
          c.shape(kUpdates));
}

void scatter_elements_shape(ShapeContext& c) {
  start_scatter_shape(c);
  require_updates_shape(c, addressed_elements_shape(c));
}

void scatter_elements_kernel(KernelContext& c) {
  address_elements(c.input(kX), c.input(kIndices), c.attrs()[attr::axis],
                   [&](const Addressing& addressing) { scatter_items(c, addressing); });
}

void scatter_nd_shape(ShapeContext& c) {
  start_scatter_shape(c);
  require_updates_shape(c, addressed_tuples_shape(c, 0));
}

void scatter_nd_kernel(KernelContext& c) {
  address_tuples(c.input(kX), c.input(kIndices), 0,
                 [&](const Addressing& addressing) { scatter_items(c, addressing); });
}

void scatter_gradient(Builder& b, GradContext& g) {
  const Value x = g.input(kX), indices = g.input(kIndices), updates = g.input(kUpdates);
  const Value dy = g.output_grad();
  const auto scatter = [&](const Value& into, const Value& items, const char* reduction) -> Value {
    return b.op(g.node().op_name(), {into, indices, items},
                Attributes(g.attrs()).set(attr::reduction, reduction));
  };
  const auto gather = [&](const Value& from) {
    if (g.node().is(op::ScatterND)) return b.gather_nd(from, indices);
    return b.gather_elements(from, indices, {.axis = g.attrs()[attr::axis]});
  };
  const auto one_where_equal = [&](const Value& a, const Operand& other) {
    return b.cast(b.equal(a, other), dy.dtype());
  };

  const Reduction reduction = reduction_of(g.attrs());
  if (reduction == Reduction::None || reduction == Reduction::Add) {
    const bool overwrites = reduction == Reduction::None;
    if (g.wants(kX)) g.set(kX, overwrites ? scatter(dy, b.zeros_like(updates), "none") : dy);
    if (g.wants(kUpdates)) g.set(kUpdates, gather(dy));
  } else if (reduction == Reduction::Mul) {
    if (g.wants(kX)) g.set(kX, scatter(dy, updates, "mul"));
    if (!g.wants(kUpdates)) return;
    // An update gets the product of the other factors, of which the zeros cannot be divided out.
    // Where one other is zero, it is kept as a factor for the sake of second derivatives.
    const Value is_zero = one_where_equal(updates, 0);
    const Value zeros = b.mul(updates, is_zero);
    const Value nonzero = b.add(b.sub(updates, zeros), is_zero);
    const auto sum_of_others = [&](const Value& items) {
      return b.sub(gather(scatter(b.zeros_like(x), items, "add")), items);
    };
    const Value other_zeros = sum_of_others(is_zero);
    const Value zero_factor = b.add(one_where_equal(other_zeros, 0),
                                    b.mul(one_where_equal(other_zeros, 1), sum_of_others(zeros)));
    const Value other_factors = b.div(gather(scatter(b.mul(dy, x), nonzero, "mul")), nonzero);
    g.set(kUpdates, b.mul(other_factors, zero_factor));
  } else {
    // Those that tie for the extreme share the gradient evenly.
    const Value x_wins = one_where_equal(x, g.output());
    const Value update_wins = one_where_equal(updates, gather(g.output()));
    const Value share = b.div(dy, scatter(x_wins, update_wins, "add"));
    if (g.wants(kX)) g.set(kX, b.mul(share, x_wins));
    if (g.wants(kUpdates)) g.set(kUpdates, b.mul(gather(share), update_wins));
  }
}

void tensor_scatter_shape(ShapeContext& c) {
  const std::string& mode = c.attrs()[attr::mode];
  require(mode == "linear" || mode == "circular", "mode needs to be linear or circular, got '{}'",
          mode);
  same_shape(c);
  const Dims &cache = c.shape(0), &update = c.shape(1);
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(0));
  require(axis > 0, "axis cannot be 0, which is the batch");
  bool fits = update.size() == cache.size();
  for (int a = 0; fits && a < c.rank(0); ++a)
    fits = a == axis ? !provably_less(cache[a], update[a]) : may_equal(cache[a], update[a]);
  require(fits, "update {} does not fit cache {}", update, cache);
  if (!c.has_input(2)) return;
  require(may_equal(c.shape(2), Dims{cache[0]}), "positions need shape [{}], got {}", cache[0],
          c.shape(2));
}

// Each step of the update is a slice of the cache, at its own coordinates but for that along
// `axis`.
Results decompose_tensor_scatter(Builder& b, const OpCall& c) {
  const Value cache = c.input(0), update = c.input(1);
  const int axis = normalize_axis(c.attrs[attr::axis], cache.rank());
  const auto along = [&](const Value& vector, int own_axis) {
    Ints shape(axis + 2 - own_axis, 1);
    shape[0] = -1;
    return b.reshape(vector, shape);
  };
  Value steps = along(indices_along(b, update, axis), axis);
  if (c.input(2)) steps = b.add(steps, along(as_type(b, c.input(2), DType::Int64), 0));
  if (c.attrs[attr::mode] == "circular") steps = b.mod(steps, cache.dim(axis));

  Dims column(update.shape().begin(), update.shape().begin() + axis + 1);
  column.push_back(1);
  std::vector<Value> coordinates;
  for (int a = 0; a <= axis; ++a)
    coordinates.push_back(
        b.expand(a < axis ? along(indices_along(b, update, a), a) : steps, column));
  return b.scatter_nd(cache, b.concat(coordinates, -1), update);
}

}  // namespace

void register_scatter_ops(OpRegistry& r) {
  r.define(op::ScatterElements)
      .shape(scatter_elements_shape)
      .kernel(scatter_elements_kernel)
      .gradient(scatter_gradient)
      .with(Trait::UpdatesFirstInput);
  r.define(op::ScatterND)
      .shape(scatter_nd_shape)
      .kernel(scatter_nd_kernel)
      .gradient(scatter_gradient)
      .with(Trait::UpdatesFirstInput);
  r.define(op::TensorScatter).shape(tensor_scatter_shape).decompose(decompose_tensor_scatter);
}

}  // namespace plait
