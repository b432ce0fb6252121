// The four operations, and their close relatives.
#include <cmath>
#include <limits>

#include "ops/math/elementwise.h"

namespace plait {
namespace {

// An integer divided by zero gives 0, as in NumPy, and the lowest integer divided by -1 wraps.
// Either would otherwise stop the process.
struct Quotient {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      if (b == 0) return 0;
      if (std::is_signed_v<T> && b == T(-1)) return -a;
    }
    return a / b;
  }
};

struct Remainder {
  bool takes_sign_of_dividend;

  template <class T>
  T operator()(T a, T b) const {
    T rest;
    if constexpr (std::is_integral_v<T>) {
      rest = b == 0 ? 0 : a - Quotient()(a, b) * b;
    } else {
      rest = std::fmod(a, b);
    }
    if constexpr (std::is_signed_v<T>) {
      if (!takes_sign_of_dividend && rest != 0 && (rest < 0) != (b < 0)) rest += b;
    }
    return rest;
  }
};

template <class T>
T integer_power(T base, int64_t exponent) {
  // 1 / base^n truncates to 0, unless the base is 1 or -1.
  if (exponent < 0 && base != 1 && !(std::is_signed_v<T> && base == T(-1))) return 0;
  T result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, base *= base)
    if ((bits & 1) != 0) result *= base;
  return result;
}

struct Power {
  template <class T, class Exponent>
  T operator()(T base, Exponent exponent) const {
    if (exponent == 2) return base * base;
    const auto real = static_cast<double>(exponent);
    if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(std::pow(static_cast<double>(base), real));
    } else {
      if (std::is_integral_v<Exponent> || (real == std::trunc(real) && std::abs(real) < 0x1p63))
        return integer_power(base, static_cast<int64_t>(exponent));
      const double power = std::pow(static_cast<double>(base), real);
      return std::abs(power) < 0x1p63 ? static_cast<T>(power) : std::numeric_limits<T>::lowest();
    }
  }
};

void pow_kernel(KernelContext& c) {
  const Tensor& base = c.input(0);
  const Tensor exponent =
      c.input(1).astype(is_float(c.input(1).dtype()) ? DType::Float64 : DType::Int64);
  dispatch_numeric(base.dtype(), [&]<class T>() {
    dispatch<double, int64_t>(exponent.dtype(), [&]<class Exponent>() {
      map_pairs<T, Exponent>(base, exponent, c.output(), Power());
    });
  });
}

void mod_kernel(KernelContext& c) {
  binary_kernel(Remainder{c.attrs()[attr::fmod]})(c);
}

constexpr auto kAbsolute = []<class T>(T x) -> T {
  if constexpr (std::is_unsigned_v<T>) {
    return x;
  } else {
    return x <= 0 ? T{0} - x : x;  // 0 - x, so that -0.0 becomes 0.0
  }
};

constexpr auto kSign = []<class T>(T x) -> T {
  if (x > 0) return 1;
  return x == 0 || x != x ? x : T(-1);
};

// Symbolic elements

template <class F>
ShapeRule arithmetic_shape(F f) {
  return broadcast_with_elements(
      [f](const Dims& x) { return f(if_moderate(x[0]), if_moderate(x[1])); });
}

/// Dim's own division rounds down.
Dim floor_quotient(const Dim& a, const Dim& b) {
  if (b.is_constant() && b.value() < 0) return (0 - a) / (0 - b);
  return b != 0 && provably_le(0, b) ? a / b : Dim::unknown();
}

Dim truncated_quotient(const Dim& a, const Dim& b) {
  if (b.is_constant() && b.value() < 0) return truncated_quotient(0 - a, 0 - b);
  if (provably_le(0, a)) return floor_quotient(a, b);
  return floor_quotient(max(a, 0), b) - floor_quotient(max(0 - a, 0), b);
}

void mod_shape(ShapeContext& c) {
  const auto quotient = c.attrs()[attr::fmod] ? truncated_quotient : floor_quotient;
  arithmetic_shape([=](const Dim& a, const Dim& b) {
    const bool may_be_zero = !b.is_constant() && !provably_le(1, b);
    return may_be_zero ? Dim::unknown() : a - quotient(a, b) * b;
  })(c);
}

Dim negated_element(const Dims& x) {
  return 0 - if_moderate(x[0]);
}

Dim absolute_element(const Dims& x) {
  return provably_le(0, x[0]) ? x[0] : max(x[0], negated_element(x));
}

// Gradients

void add_gradient(Builder& b, GradContext& g) {
  for (int i : {0, 1}) set_unbroadcast(b, g, i, [&] { return g.output_grad(); });
}

void sub_gradient(Builder& b, GradContext& g) {
  set_unbroadcast(b, g, 0, [&] { return g.output_grad(); });
  if (g.wants(1)) g.set(1, -unbroadcast(b, g.output_grad(), g.input(1)));
}

void mul_gradient(Builder& b, GradContext& g) {
  for (int i : {0, 1}) set_unbroadcast(b, g, i, [&] { return g.output_grad() * g.input(1 - i); });
}

// d(a / b)/db = -y / b, which does not overflow where b * b would.
void div_gradient(Builder& b, GradContext& g) {
  const Value scaled = g.output_grad() / g.input(1);
  set_unbroadcast(b, g, 0, [&] { return scaled; });
  if (g.wants(1)) g.set(1, -unbroadcast(b, scaled * g.output(), g.input(1)));
}

// y = a - q b, for a whole number q.
void mod_gradient(Builder& b, GradContext& g) {
  set_unbroadcast(b, g, 0, [&] { return g.output_grad(); });
  set_unbroadcast(
      b, g, 1, [&] { return g.output_grad() * b.round((g.output() - g.input(0)) / g.input(1)); });
}

// As in PyTorch, x^0 has slope 0 in x and 0^p has slope 0 in p, where the formulas give NaN.
void pow_gradient(Builder& b, GradContext& g) {
  const Value x = g.input(0);
  set_unbroadcast(b, g, 0, [&] {
    if (known_scalar(g.input(1)) == 2.0) return g.output_grad() * (x * 2);
    const Value p = as_type(b, g.input(1), x.dtype());
    const Value is_constant = b.logical_and(b.equal(p, 0), b.equal(x, 0));
    const bool never_zero = known_scalar(g.input(1)).value_or(0) != 0;
    const Value lowered = never_zero ? p - 1 : b.where(is_constant, 0, p - 1);
    return g.output_grad() * (p * b.pow(x, lowered));
  });
  set_unbroadcast(b, g, 1, [&] {
    const Value slope = g.output() * b.log(b.where(b.equal(x, 0), 1, x));
    return as_type(b, g.output_grad() * slope, g.input(1).dtype());
  });
}

// Composites

Value wide_sum(Builder& b, const OpCall& c) {
  Value sum = widen(b, c.input(0));
  for (size_t i = 1; i < c.inputs.size(); ++i) sum = b.add(sum, widen(b, c.input(i)));
  return sum;
}

Results decompose_sum(Builder& b, const OpCall& c) {
  return as_type(b, wide_sum(b, c), c.input(0).dtype());
}

Results decompose_mean(Builder& b, const OpCall& c) {
  return as_type(b, b.div(wide_sum(b, c), c.inputs.size()), c.input(0).dtype());
}

// Integers are multiplied exactly by a whole factor, and through float64 by any other.
Results decompose_scale(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  const double factor = c.attrs[attr::factor];
  if (is_float(x.dtype())) return as_type(b, b.mul(widen(b, x), factor), x.dtype());
  if (factor == std::trunc(factor) && std::abs(factor) < 0x1p63)
    return b.mul(x, Tensor::scalar(static_cast<int64_t>(factor)).astype(x.dtype()));
  return b.cast(b.mul(b.cast(x, DType::Float64), factor), x.dtype());
}

}  // namespace

void register_arithmetic_ops(OpRegistry& r) {
  define_elementwise(r, op::Add)
      .shape(arithmetic_shape(std::plus()))
      .kernel(binary_kernel(std::plus()))
      .gradient(add_gradient);
  define_elementwise(r, op::Sub)
      .shape(arithmetic_shape(std::minus()))
      .kernel(binary_kernel(std::minus()))
      .gradient(sub_gradient);
  define_elementwise(r, op::Mul)
      .shape(arithmetic_shape(std::multiplies()))
      .kernel(binary_kernel(std::multiplies()))
      .gradient(mul_gradient);
  define_elementwise(r, op::Div)
      .shape(arithmetic_shape(truncated_quotient))
      .kernel(binary_kernel(Quotient()))
      .gradient(div_gradient);
  define_elementwise(r, op::Mod).shape(mod_shape).kernel(mod_kernel).gradient(mod_gradient);
  define_elementwise(r, op::Pow).kernel(pow_kernel).gradient(pow_gradient);

  define_elementwise(r, op::Neg)
      .shape(broadcast_with_elements(negated_element))
      .kernel(unary_kernel(std::negate()))
      .gradient([](Builder&, GradContext& g) { g.set(0, -g.output_grad()); });
  define_elementwise(r, op::Abs)
      .shape(broadcast_with_elements(absolute_element))
      .kernel(unary_kernel(kAbsolute))
      .gradient([](Builder& b, GradContext& g) { g.set(0, g.output_grad() * b.sign(g.input(0))); });
  define_elementwise(r, op::Sign).kernel(unary_kernel(kSign)).gradient(zero_gradient);

  r.define(op::Sum).decompose(decompose_sum);
  r.define(op::Mean).shape(broadcast_shape).decompose(decompose_mean);
  r.define(op::Scale).shape(same_shape).decompose(decompose_scale);
  r.define(op::StopGradient)
      .shape(same_shape)
      .kernel(copy_kernel)
      .decompose([](Builder& b, const OpCall& c) -> Results { return b.identity(c.input(0)); })
      .gradient(zero_gradient)
      .with(Trait::View)
      .with(Trait::MovesElements);
}

}  // namespace plait
