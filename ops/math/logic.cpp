// Comparisons, boolean logic and Where.
#include <array>
#include <cmath>

#include "ops/math/elementwise.h"

namespace plait {
namespace {

// Symbolic elements

Dim decided(bool provably_true, bool provably_false) {
  if (provably_true) return 1;
  return provably_false ? Dim(0) : Dim::unknown();
}

Dim at_most(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return decided(a.value() <= b.value(), true);
  const Dim difference = if_moderate(b) - if_moderate(a);
  if (difference.is_unknown()) return difference;
  return decided(provably_le(0, difference), provably_le(difference, -1));
}

Dim equal_element(const Dims& x) {
  return decided(x[0] == x[1], at_most(x[0], x[1]) == 0 || at_most(x[1], x[0]) == 0);
}

Dim and_element(const Dims& x) {
  return decided(x[0] == 1 && x[1] == 1, x[0] == 0 || x[1] == 0);
}

Dim or_element(const Dims& x) {
  return decided(x[0] == 1 || x[1] == 1, x[0] == 0 && x[1] == 0);
}

Dim where_element(const Dims& x) {
  if (x[0] == 1 || x[1] == x[2]) return x[1];
  return x[0] == 0 ? x[2] : Dim::unknown();
}

// Kernels

void equal_kernel(KernelContext& c) {
  dispatch<float, double, int64_t, uint64_t, bool, std::string>(c.input(0).dtype(), [&]<class T>() {
    map_pairs<T>(c.input(0), c.input(1), c.output(), std::equal_to());
  });
}

template <class F>
void boolean_kernel(KernelContext& c) {
  map_pairs<bool>(c.input(0), c.input(1), c.output(),
                  [](bool a, bool b) -> bool { return F()(a, b); });
}

void not_kernel(KernelContext& c) {
  map_elements<bool>(c.input(0), c.output(), std::logical_not());
}

void is_nan_kernel(KernelContext& c) {
  dispatch_float(c.input(0).dtype(), [&]<class T>() {
    map_elements<T>(c.input(0), c.output(), [](T x) { return std::isnan(x); });
  });
}

void is_inf_kernel(KernelContext& c) {
  const bool negative = c.attrs()[attr::detect_negative];
  const bool positive = c.attrs()[attr::detect_positive];
  dispatch_float(c.input(0).dtype(), [&]<class T>() {
    map_elements<T>(c.input(0), c.output(),
                    [=](T x) { return std::isinf(x) && (x < 0 ? negative : positive); });
  });
}

void where_kernel(KernelContext& c) {
  const Tensor& condition = c.input(0);
  const Tensor& a = c.input(1);
  const Tensor& b = c.input(2);
  Tensor& y = c.output();
  dispatch_size(y.dtype(), [&]<class T>() {
    for_each_broadcast_run(y, {&condition, &a, &b}, [&](const StridedWalk::Run& run) {
      const bool* holds = condition.data<bool>() + run.offsets[0];
      const T* as = static_cast<const T*>(a.raw()) + run.offsets[1];
      const T* bs = static_cast<const T*>(b.raw()) + run.offsets[2];
      T* ys = static_cast<T*>(y.raw()) + run.position;
      const std::array steps = {run.steps[0], run.steps[1], run.steps[2]};
      for (T* end = ys + run.count; ys != end; holds += steps[0], as += steps[1], bs += steps[2])
        *ys++ = *(*holds ? as : bs);
    });
  });
}

void where_gradient(Builder& b, GradContext& g) {
  set_unbroadcast(b, g, 1, [&] { return b.where(g.input(0), g.output_grad(), 0); });
  set_unbroadcast(b, g, 2, [&] { return b.where(g.input(0), 0, g.output_grad()); });
}

void define_predicate(OpRegistry& r, OpHandle name, Kernel kernel, ElementRule rule = {}) {
  OpDef& op = define_elementwise(r, name).kernel(std::move(kernel)).no_gradient(kResultIsNotFloat);
  if (rule) op.shape(broadcast_with_elements(std::move(rule)));
}

}  // namespace

void register_logic_ops(OpRegistry& r) {
  define_predicate(r, op::Equal, equal_kernel, equal_element);
  define_predicate(r, op::Less, binary_kernel(std::less()),
                   [](const Dims& x) { return 1 - at_most(x[1], x[0]); });
  define_predicate(r, op::LessOrEqual, binary_kernel(std::less_equal()),
                   [](const Dims& x) { return at_most(x[0], x[1]); });
  define_predicate(r, op::Greater, binary_kernel(std::greater()),
                   [](const Dims& x) { return 1 - at_most(x[0], x[1]); });
  define_predicate(r, op::GreaterOrEqual, binary_kernel(std::greater_equal()),
                   [](const Dims& x) { return at_most(x[1], x[0]); });
  define_predicate(r, op::IsNaN, is_nan_kernel);
  define_predicate(r, op::IsInf, is_inf_kernel);

  define_predicate(r, op::And, boolean_kernel<std::bit_and<>>, and_element);
  define_predicate(r, op::Or, boolean_kernel<std::bit_or<>>, or_element);
  define_predicate(r, op::Xor, boolean_kernel<std::bit_xor<>>,
                   [](const Dims& x) { return 1 - equal_element(x); });
  define_predicate(r, op::Not, not_kernel, [](const Dims& x) { return 1 - x[0]; });

  r.define(op::Where)
      .shape(broadcast_with_elements(where_element))
      .kernel(where_kernel)
      .gradient(where_gradient)
      .with(Trait::Elementwise);
}

}  // namespace plait
