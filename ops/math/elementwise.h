// The shape rules and loops that element-wise ops share.
#pragma once

#include <functional>

#include "ops/math/families.h"
#include "ops/tensor/broadcasting.h"

namespace plait {

/// The shape rule of an op that broadcasts all of its inputs against each other.
void broadcast_shape(ShapeContext& c);

/// One symbolic element of the output, from the matching element of each input. A boolean is 0 or
/// 1, and what cannot be expressed is Dim::unknown().
using ElementRule = std::function<Dim(const Dims& operands)>;
/// Sets the output's symbolic elements, if the inputs have any. Its shape must be set.
void follow_elements(ShapeContext& c, const ElementRule& rule);
/// broadcast_shape, then follow_elements.
ShapeRule broadcast_with_elements(ElementRule rule);
/// The element, or unknown if it is so large that arithmetic on it could overflow.
Dim if_moderate(const Dim& element);

/// Defines an op with Trait::Elementwise and Trait::Widened whose inputs are broadcast.
OpDef& define_elementwise(OpRegistry& r, OpHandle name);

/// Visits the output in parallel. Within a run, each input's step is 0 or 1.
void for_each_broadcast_run(const Tensor& output, std::initializer_list<const Tensor*> inputs,
                            StridedWalk::Visitor visit);

/// y = f(x). `cost` is that of f, as for parallel_for.
template <class T, class F>
void map_elements(const Tensor& x, Tensor& y, F f, int64_t cost = 1) {
  const T* xs = x.data<T>();
  auto* ys = y.data<std::invoke_result_t<F, T>>();
  parallel_for(x.size(), cost, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ys[i] = f(xs[i]);
  });
}

/// y = f(a, b), broadcast.
template <class A, class B = A, class F>
void map_pairs(const Tensor& a, const Tensor& b, Tensor& y, F f) {
  for_each_broadcast_run(y, {&a, &b}, [&](const StridedWalk::Run& run) {
    const A* as = a.data<A>() + run.offsets[0];
    const B* bs = b.data<B>() + run.offsets[1];
    auto* ys = y.data<std::invoke_result_t<F, A, B>>() + run.position;
    const int64_t count = run.count;
    if (run.steps[1] == 0) {
      const B fixed = *bs;
      for (int64_t i = 0; i < count; ++i) ys[i] = f(as[i], fixed);
    } else if (run.steps[0] == 0) {
      const A fixed = *as;
      for (int64_t i = 0; i < count; ++i) ys[i] = f(fixed, bs[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) ys[i] = f(as[i], bs[i]);
    }
  });
}

/// The kernel of y = f(x) on any numeric type.
template <class F>
Kernel unary_kernel(F f) {
  return [f](KernelContext& c) {
    dispatch_numeric(c.input(0).dtype(),
                     [&]<class T>() { map_elements<T>(c.input(0), c.output(), f); });
  };
}

/// The kernel of y = f(a, b) on any numeric type.
template <class F>
Kernel binary_kernel(F f) {
  return [f](KernelContext& c) {
    dispatch_numeric(c.input(0).dtype(),
                     [&]<class T>() { map_pairs<T>(c.input(0), c.input(1), c.output(), f); });
  };
}

/// The larger and the smaller of two numbers. NaN wins, from either side.
struct Larger {
  template <class T>
  T operator()(T a, T b) const {
    return a > b || a != a ? a : b;
  }
};
struct Smaller {
  template <class T>
  T operator()(T a, T b) const {
    return a < b || a != a ? a : b;
  }
};

/// Gives input i its part of the gradient of a broadcast result, if it wants one.
template <class F>
void set_unbroadcast(Builder& b, GradContext& g, int i, const F& make_gradient) {
  if (g.wants(i)) g.set(i, unbroadcast(b, make_gradient(), g.input(i)));
}

}  // namespace plait
