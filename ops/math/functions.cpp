// Functions of one real number.
#include <cmath>
#include <numbers>

#include "ops/math/elementwise.h"

namespace plait {
namespace {

/// The cost of a call into the maths library, for parallel_for.
constexpr int64_t kLibraryCall = 20;

template <class F>
OpDef& define_function(OpRegistry& r, OpHandle name, F f) {
  return define_elementwise(r, name).kernel([f](KernelContext& c) {
    dispatch_float(c.output().dtype(),
                   [&]<class T>() { map_elements<T>(c.input(0), c.output(), f, kLibraryCall); });
  });
}

/// The gradient rule of y = f(x), from a function that gives dx.
GradientRule chain(Value (*rule)(Builder& b, const Value& x, const Value& y, const Value& dy)) {
  return [rule](Builder& b, GradContext& g) {
    g.set(0, rule(b, g.input(0), g.output(), g.output_grad()));
  };
}

/// 1 - x^2, in a form that stays accurate near 1 and -1.
Value one_minus_square(const Value& x) {
  return (1 - x) * (1 + x);
}

// ONNX allows integers here, and truncates the result.
void erf_kernel(KernelContext& c) {
  dispatch_numeric(c.output().dtype(), [&]<class T>() {
    const auto erf = [](T x) { return static_cast<T>(std::erf(x)); };
    map_elements<T>(c.input(0), c.output(), erf, kLibraryCall);
  });
}

// exp(x) - 1 = tanh(x / 2) (exp(x) + 1), in which nothing cancels.
Results decompose_expm1(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(0));
  return as_type(b, b.tanh(b.mul(x, 0.5)) * (b.exp(x) + 1), c.input(0).dtype());
}

// With u = 1 + x as it is rounded, log(u) x / (u - 1) undoes the rounding.
Results decompose_log1p(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(0));
  const Value u = b.add(x, 1);
  const Value kept = u - 1;
  const Value correction = b.where(b.equal(kept, x), 1, x / kept);
  return as_type(b, b.where(b.equal(kept, 0), x, b.log(u) * correction), c.input(0).dtype());
}

void register_powers(OpRegistry& r) {
  define_function(r, op::Reciprocal, [](auto x) {
    return 1 / x;
  }).gradient(chain([](auto&, auto&, auto& y, auto& dy) { return -(dy * y * y); }));
  define_function(r, op::Sqrt, [](auto x) {
    return std::sqrt(x);
  }).gradient(chain([](auto&, auto&, auto& y, auto& dy) { return dy / (y * 2); }));
  define_function(r, op::Exp, [](auto x) {
    return std::exp(x);
  }).gradient(chain([](auto&, auto&, auto& y, auto& dy) { return dy * y; }));
  define_function(r, op::Log, [](auto x) {
    return std::log(x);
  }).gradient(chain([](auto&, auto& x, auto&, auto& dy) { return dy / x; }));
  define_function(r, op::Expm1, [](auto x) { return std::expm1(x); })
      .decompose(decompose_expm1)
      .gradient(chain([](auto& b, auto& x, auto&, auto& dy) { return dy * b.exp(x); }));
  define_function(r, op::Log1p, [](auto x) { return std::log1p(x); })
      .decompose(decompose_log1p)
      .gradient(chain([](auto&, auto& x, auto&, auto& dy) { return dy / (x + 1); }));
  define_elementwise(r, op::Erf)
      .kernel(erf_kernel)
      .gradient(chain([](auto& b, auto& x, auto&, auto& dy) {
        return dy * (b.exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi));
      }));
}

void register_roundings(OpRegistry& r) {
  define_function(r, op::Ceil, [](auto x) { return std::ceil(x); }).gradient(zero_gradient);
  define_function(r, op::Floor, [](auto x) { return std::floor(x); }).gradient(zero_gradient);
  define_function(r, op::Round, [](auto x) { return std::rint(x); }).gradient(zero_gradient);
}

void register_circular_functions(OpRegistry& r) {
  define_function(r, op::Sin, [](auto x) {
    return std::sin(x);
  }).gradient(chain([](auto& b, auto& x, auto&, auto& dy) { return dy * b.cos(x); }));
  define_function(r, op::Cos, [](auto x) {
    return std::cos(x);
  }).gradient(chain([](auto& b, auto& x, auto&, auto& dy) { return -(dy * b.sin(x)); }));
  define_function(r, op::Tan, [](auto x) {
    return std::tan(x);
  }).gradient(chain([](auto&, auto&, auto& y, auto& dy) { return dy * (1 + y * y); }));
  define_function(r, op::Asin, [](auto x) {
    return std::asin(x);
  }).gradient(chain([](auto& b, auto& x, auto&, auto& dy) {
    return dy / b.sqrt(one_minus_square(x));
  }));
  define_function(r, op::Acos, [](auto x) {
    return std::acos(x);
  }).gradient(chain([](auto& b, auto& x, auto&, auto& dy) {
    return -dy / b.sqrt(one_minus_square(x));
  }));
  define_function(r, op::Atan, [](auto x) {
    return std::atan(x);
  }).gradient(chain([](auto&, auto& x, auto&, auto& dy) { return dy / (1 + x * x); }));
}

void register_hyperbolic_functions(OpRegistry& r) {
  define_function(r, op::Sinh, [](auto x) {
    return std::sinh(x);
  }).gradient(chain([](auto& b, auto& x, auto&, auto& dy) { return dy * b.cosh(x); }));
  define_function(r, op::Cosh, [](auto x) {
    return std::cosh(x);
  }).gradient(chain([](auto& b, auto& x, auto&, auto& dy) { return dy * b.sinh(x); }));
  define_function(r, op::Tanh, [](auto x) {
    return std::tanh(x);
  }).gradient(chain([](auto&, auto&, auto& y, auto& dy) { return dy * (1 - y * y); }));
  // cosh(y) = sqrt(1 + x^2) and sinh(y) = sqrt(x^2 - 1), without a square that could overflow.
  define_function(r, op::Asinh, [](auto x) {
    return std::asinh(x);
  }).gradient(chain([](auto& b, auto&, auto& y, auto& dy) { return dy / b.cosh(y); }));
  define_function(r, op::Acosh, [](auto x) {
    return std::acosh(x);
  }).gradient(chain([](auto& b, auto&, auto& y, auto& dy) { return dy / b.sinh(y); }));
  define_function(r, op::Atanh, [](auto x) {
    return std::atanh(x);
  }).gradient(chain([](auto&, auto& x, auto&, auto& dy) { return dy / one_minus_square(x); }));
}

}  // namespace

void register_function_ops(OpRegistry& r) {
  register_powers(r);
  register_roundings(r);
  register_circular_functions(r);
  register_hyperbolic_functions(r);
}

}  // namespace plait
