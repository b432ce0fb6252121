// Ops that pick elements by their values: NonZero, Compress, TopK and Unique.
#include <algorithm>
#include <numeric>

#include "base/parallel.h"
#include "ops/op_kit.h"
#include "ops/tensor/element_types.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"

namespace plait {
namespace {

void non_zero_shape(ShapeContext& c) {
  c.set_shape(0, {c.input(0).shape ? Dim(c.rank(0)) : Dim::unknown(), Dim::unknown()});
}

// The real and imaginary part of each element in turn.
Tensor complex_parts(const Tensor& x) {
  const DType part = x.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64;
  return Tensor::borrow(part, {2 * x.size()}, x.raw());
}

Tensor is_non_zero(const Tensor& x) {
  if (x.dtype() != DType::String && !is_complex(x.dtype())) return x.astype(DType::Bool);
  Tensor flags(DType::Bool, x.shape());
  bool* flag = flags.data<bool>();
  if (is_complex(x.dtype())) {
    const Floats parts = to_floats(complex_parts(x));
    for (int64_t i = 0; i < x.size(); ++i) flag[i] = parts[2 * i] != 0 || parts[2 * i + 1] != 0;
  } else {
    for (const std::string& text : x.values<std::string>()) *flag++ = !text.empty();
  }
  return flags;
}

void non_zero_kernel(KernelContext& c) {
  const Tensor flags = is_non_zero(c.input(0));
  const int rank = flags.rank();
  const int64_t count = std::ranges::count(flags.values<bool>(), true);
  Tensor indices = Tensor::uninitialized(DType::Int64, {rank, count});
  int64_t* column = indices.data<int64_t>();
  Ints position(rank);
  for (const bool flag : flags.values<bool>()) {
    if (flag && rank > 0) {
      for (int axis = 0; axis < rank; ++axis) column[axis * count] = position[axis];
      ++column;
    }
    for (int axis = rank - 1; axis >= 0 && ++position[axis] == flags.shape()[axis]; --axis)
      position[axis] = 0;
  }
  c.set_output(0, std::move(indices));
}

Results decompose_compress(Builder& b, const OpCall& c) {
  const Value x = c.input(0), condition = c.input(1);
  require(!has_rank(condition) || condition.rank() == 1, "condition needs to be a vector, got {}",
          condition.type());
  const Value chosen = b.reshape(b.non_zero(condition), {-1});
  if (!c.attrs.has(attr::axis)) return b.gather(b.reshape(x, {-1}), chosen);
  return b.gather(x, chosen, {.axis = c.attrs[attr::axis]});
}

// A total order, in which NaN comes after every number and equals itself.
template <class T>
bool sorts_before(const T& a, const T& b) {
  if constexpr (std::is_floating_point_v<T>) return a < b || (b != b && a == a);
  return a < b;
}

void top_k_shape(ShapeContext& c) {
  require_one_element(c, 1, "k");
  Dims shape = c.shape(0);
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(0));
  const Dim k = c.input(1).has_static_shape() ? c.elements(1)[0] : Dim::unknown();
  require(!provably_less(k, 0) && !provably_less(shape[axis], k),
          "k needs to be from 0 to {}, the size of axis {}, got {}", shape[axis], axis, k);
  shape[axis] = k;
  c.set_shape(0, shape);
  c.set_shape(1, shape);
}

// Of equal elements, the earlier comes first.
template <class T>
void top_k(const T* x, const AroundAxis& along, int64_t k, bool largest, T* values,
           int64_t* indices) {
  using Entry = std::pair<T, int64_t>;
  const auto ranks_higher = [largest](const Entry& a, const Entry& b) {
    if (sorts_before(a.first, b.first)) return !largest;
    if (sorts_before(b.first, a.first)) return largest;
    return a.second < b.second;
  };
  parallel_for(along.outer * along.inner, 8 * along.size, [&](int64_t begin, int64_t end) {
    std::vector<Entry> entries(along.size);
    for (int64_t line = begin; line < end; ++line) {
      const int64_t outer = line / along.inner, inner = line % along.inner;
      const T* source = x + outer * along.size * along.inner + inner;
      for (int64_t i = 0; i < along.size; ++i) entries[i] = {source[i * along.inner], i};
      // A heap of the best so far is the quickest way only to a few of many.
      const auto cut = entries.begin() + k;
      if (k * 64 < along.size) {
        std::partial_sort(entries.begin(), cut, entries.end(), ranks_higher);
      } else {
        std::nth_element(entries.begin(), cut, entries.end(), ranks_higher);
        std::sort(entries.begin(), cut, ranks_higher);
      }
      for (int64_t i = 0; i < k; ++i) {
        const int64_t at = (outer * k + i) * along.inner + inner;
        std::tie(values[at], indices[at]) = entries[i];
      }
    }
  });
}

void top_k_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const int axis = normalize_axis(c.attrs()[attr::axis], x.rank());
  dispatch_numeric(x.dtype(), [&]<class T>() {
    top_k(x.data<T>(), AroundAxis(x.shape(), axis), c.output().shape()[axis],
          c.attrs()[attr::largest], c.output(0).data<T>(), c.output(1).data<int64_t>());
  });
}

void top_k_gradient(Builder& b, GradContext& g) {
  g.set(0, b.scatter_elements(b.zeros_like(g.input(0)), g.output(1), g.output_grad(0),
                              {.axis = g.attrs()[attr::axis]}));
}

void unique_shape(ShapeContext& c) {
  for (int i = 1; i < 4; ++i) c.set_shape(i, unknown_dims(1));
  if (!c.attrs().has(attr::axis)) {
    c.set_shape(0, unknown_dims(1));
    return c.set_shape(2, {product(c.shape(0))});
  }
  Dims shape = c.shape(0);
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(0));
  c.set_shape(2, {shape[axis]});
  shape[axis] = Dim::unknown();
  c.set_shape(0, std::move(shape));
}

// Compares two slices along the axis, element by element.
using SliceOrder = std::function<bool(int64_t, int64_t)>;

SliceOrder slice_order(const Tensor& x, AroundAxis along) {
  if (x.size() == 0) along.outer = 0;  // empty slices are equal, however long their other axes
  const Tensor keys = is_complex(x.dtype()) ? complex_parts(x) : x.astype(computed_type(x.dtype()));
  if (is_complex(x.dtype())) along.inner *= 2;
  SliceOrder order;
  dispatch<float, double, int64_t, uint64_t, std::string>(keys.dtype(), [&]<class T>() {
    order = [keys, along](int64_t i, int64_t j) {
      for (int64_t outer = 0; outer < along.outer; ++outer) {
        const T* a = keys.data<T>() + (outer * along.size + i) * along.inner;
        const T* b = keys.data<T>() + (outer * along.size + j) * along.inner;
        for (int64_t n = 0; n < along.inner; ++n) {
          if (sorts_before(a[n], b[n])) return true;
          if (sorts_before(b[n], a[n])) return false;
        }
      }
      return false;
    };
  });
  return order;
}

void unique_kernel(KernelContext& c) {
  const bool flat = !c.attrs().has(attr::axis);
  const Tensor x = flat ? c.input(0).reshaped({c.input(0).size()}) : c.input(0);
  const int axis = flat ? 0 : normalize_axis(c.attrs()[attr::axis], x.rank());
  const AroundAxis along(x.shape(), axis);
  const SliceOrder before = slice_order(x, along);
  Ints order(along.size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::cref(before));

  // Each group holds the positions of equal slices, in ascending order.
  std::vector<std::span<const int64_t>> groups;
  for (int64_t begin = 0, end = 0; begin < along.size; begin = end) {
    while (end < along.size && !before(order[begin], order[end])) ++end;
    groups.emplace_back(order.data() + begin, end - begin);
  }
  if (!c.attrs()[attr::sorted]) std::ranges::sort(groups, {}, [](auto group) { return group[0]; });

  const int64_t count = std::ssize(groups);
  Shape shape = x.shape();
  shape[axis] = count;
  Tensor values = Tensor::uninitialized(x.dtype(), shape);
  Ints firsts(count), inverse(along.size), counts(count);
  for (int64_t i = 0; i < count; ++i) {
    firsts[i] = groups[i][0];
    counts[i] = std::ssize(groups[i]);
    for (const int64_t position : groups[i]) inverse[position] = i;
    copy_window(x, values, x.rank(), [&](int a) {
      return a == axis ? AxisWindow{1, {firsts[i]}, {i}} : AxisWindow{shape[a]};
    });
  }
  c.set_output(0, std::move(values));
  c.set_output(1, Tensor({count}, firsts));
  c.set_output(2, Tensor({along.size}, inverse));
  c.set_output(3, Tensor({count}, counts));
}

}  // namespace

void register_selection_ops(OpRegistry& r) {
  r.define(op::NonZero)
      .shape(non_zero_shape)
      .kernel(non_zero_kernel)
      .with(Trait::MakesOutputs)
      .no_gradient("it gives only indices");
  r.define(op::Compress).decompose(decompose_compress);
  r.define(op::TopK)
      .shape(top_k_shape)
      .kernel(top_k_kernel)
      .gradient(top_k_gradient)
      .with(Trait::Widened);
  r.define(op::Unique)
      .shape(unique_shape)
      .kernel(unique_kernel)
      .with(Trait::MakesOutputs)
      .no_gradient("any change to one of two equal elements changes its shape");
}

}  // namespace plait
