// The meaning of each element-wise instruction. The interpreter calls apply() on instructions that
// it reads; generated code calls it on constant ones, so that all but one case folds away.
#pragma once

#include "runtime/cuda/kernels/elements.h"

namespace plait::cuda::kernels {

/// NaN wins, from either side.
template <class T>
__device__ __forceinline__ T larger(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
__device__ __forceinline__ T smaller(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
__device__ __forceinline__ bool is_negative(T x) {
  if constexpr (kIsSigned<T>) return x < 0;
  return false;
}

/// A remainder with the sign of the dividend, given that of the divisor.
template <class T>
__device__ __forceinline__ T floored(T rest, T divisor) {
  return rest != 0 && is_negative(rest) != is_negative(divisor) ? rest + divisor : rest;
}

template <class T>
__device__ __forceinline__ T real_function(MapOp op, T a, T b) {
  switch (op) {
    case MapOp::Add:
      return a + b;
    case MapOp::Sub:
      return a - b;
    case MapOp::Mul:
      return a * b;
    case MapOp::Neg:
      return -a;
    case MapOp::Abs:
      return fabs(a);
    case MapOp::Div:
      return a / b;
    case MapOp::Mod:
    case MapOp::FMod: {
      const T rest = fmod(a, b);
      return op == MapOp::Mod ? floored(rest, b) : rest;
    }
    case MapOp::Pow:
      return b == 2 ? a * a : T(pow(a, b));
    case MapOp::Reciprocal:
      return 1 / a;
    case MapOp::Sqrt:
      return sqrt(a);
    case MapOp::Exp:
      return exp(a);
    case MapOp::Log:
      return log(a);
    case MapOp::Expm1:
      return expm1(a);
    case MapOp::Log1p:
      return log1p(a);
    case MapOp::Erf:
      return erf(a);
    case MapOp::Sigmoid: {
      const T small = exp(-fabs(a));
      return (a < 0 ? small : T(1)) / (1 + small);
    }
    case MapOp::Ceil:
      return ceil(a);
    case MapOp::Floor:
      return floor(a);
    case MapOp::Round:
      return rint(a);
    case MapOp::Sin:
      return sin(a);
    case MapOp::Cos:
      return cos(a);
    case MapOp::Tan:
      return tan(a);
    case MapOp::Asin:
      return asin(a);
    case MapOp::Acos:
      return acos(a);
    case MapOp::Atan:
      return atan(a);
    case MapOp::Atan2:
      return atan2(a, b);
    case MapOp::Sinh:
      return sinh(a);
    case MapOp::Cosh:
      return cosh(a);
    case MapOp::Tanh:
      return tanh(a);
    case MapOp::Asinh:
      return asinh(a);
    case MapOp::Acosh:
      return acosh(a);
    default:
      return atanh(a);
  }
}

/// 1 / base^n truncates to 0, unless the base is 1 or -1.
template <class T>
__device__ __forceinline__ T whole_power(T base, Index exponent) {
  if (exponent < 0 && base != 1 && !(kIsSigned<T> && base == T(-1))) return 0;
  Bits result = 1;
  Bits square = base;
  for (Bits rest = exponent; rest != 0; rest >>= 1, square *= square) {
    if (rest & 1) result *= square;
  }
  return T(result);
}

template <class T>
__device__ __forceinline__ T real_power(T base, double exponent) {
  if (exponent == trunc(exponent) && fabs(exponent) < 0x1p63)
    return whole_power(base, Index(exponent));
  const double power = pow(double(base), exponent);
  return fabs(power) < 0x1p63 ? T(power) : T(Bits(kIsSigned<T>) << 63);
}

/// Arithmetic wraps, so it is done without a sign. A quotient by zero is 0.
template <class T>
__device__ __forceinline__ T integer_function(MapOp op, T a, T b) {
  switch (op) {
    case MapOp::Add:
      return T(Bits(a) + Bits(b));
    case MapOp::Sub:
      return T(Bits(a) - Bits(b));
    case MapOp::Mul:
      return T(Bits(a) * Bits(b));
    case MapOp::Neg:
      return T(0 - Bits(a));
    case MapOp::Abs:
      return is_negative(a) ? T(0 - Bits(a)) : a;
    case MapOp::Div:
      if (kIsSigned<T> && b == T(-1)) return T(0 - Bits(a));
      return b == 0 ? 0 : a / b;
    case MapOp::Mod:
    case MapOp::FMod: {
      const T rest = b == 0 || (kIsSigned<T> && b == T(-1)) ? 0 : a % b;
      return op == MapOp::Mod ? floored(rest, b) : rest;
    }
    case MapOp::And:
      return a & b;
    case MapOp::Or:
      return a | b;
    case MapOp::Xor:
      return a ^ b;
    case MapOp::ShiftLeft:
      return Bits(b) < 64 ? T(Bits(a) << b) : 0;
    default:
      return Bits(b) < 64 ? a >> b : a >> 63 >> 1;
  }
}

template <class T>
__device__ __forceinline__ T function(MapOp op, T a, T b) {
  if (op == MapOp::Cast) return a;
  if (op == MapOp::Max) return larger(a, b);
  if (op == MapOp::Min) return smaller(a, b);
  if (op == MapOp::Relu) return a <= 0 ? T(0) : a;
  if (op == MapOp::Sign) return a > 0 ? T(1) : is_negative(a) ? T(-1) : a;
  if constexpr (kIsReal<T>) {
    return real_function(op, a, b);
  } else {
    return integer_function(op, a, b);
  }
}

template <class T>
__device__ __forceinline__ Bits apply_as(const Instruction step, Bits first, Bits second) {
  const T a = decode<T>(first, step.from);
  if constexpr (!kIsReal<T>) {
    // An exponent is an int64 or a float64, whatever the base is.
    if (step.op == MapOp::Pow) return encode(whole_power(a, Index(second)), step.to);
    if (step.op == MapOp::PowReal) return encode(real_power(a, bit_cast<double>(second)), step.to);
  }
  const T b = decode<T>(second, step.from);
  if (step.op == MapOp::Equal) return a == b;
  if (step.op == MapOp::Less) return a < b;
  if (step.op == MapOp::LessOrEqual) return a <= b;
  if (step.op == MapOp::IsNaN) return a != a;
  return encode(function(step.op, a, b), step.to, step.rules);
}

struct Settings {
  float alpha, beta;
};

__device__ __forceinline__ float clamp(float x, float low, float high) {
  return smaller(larger(x, low), high);
}

__device__ __forceinline__ float sigmoid(float x) {
  return real_function(MapOp::Sigmoid, x, x);
}

__device__ __forceinline__ float activation(MapOp op, float x, Settings s) {
  switch (op) {
    case MapOp::Clamp:
      return clamp(x, s.alpha, s.beta);
    case MapOp::LeakyRelu:
      return x > 0 ? x : x * s.alpha;
    case MapOp::HardSigmoid:
      return clamp(x * s.alpha + s.beta, 0, 1);
    case MapOp::HardSwish:
      return x * clamp(x * (1.0F / 6) + 0.5F, 0, 1);
    case MapOp::Swish:
      return x * sigmoid(x * s.alpha);
    case MapOp::Gelu:
      return x * (erff(x * 0.707106781F) * 0.5F + 0.5F);
    case MapOp::GeluSlope:
      return erff(x * 0.707106781F) * 0.5F + 0.5F + x * expf(x * x * -0.5F) * 0.398942280F;
    case MapOp::GeluTanhSlope: {
      const float gate = sigmoid(x * (x * x * 0.0713548163F + 1.59576912F));
      return gate + x * gate * (1 - gate) * (x * x * 0.214064449F + 1.59576912F);
    }
    default:
      // (1 + tanh(u)) / 2 = sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 * x^3).
      return x * sigmoid(x * (x * x * 0.0713548163F + 1.59576912F));
  }
}

/// Each result is rounded to its own type, as it would be if it were stored.
__device__ __forceinline__ Bits apply(const Instruction step, Bits a, Bits b, Bits c,
                                      Bits settings) {
  if (step.op == MapOp::Copy) return a;
  if (step.op == MapOp::Where) return a != 0 ? b : c;
  if (step.op == MapOp::Not) return a == 0;
  if (step.op >= MapOp::Clamp && step.op <= MapOp::GeluTanhSlope) {
    const float x = decode_float(a, Type::Float32);
    return encode(activation(step.op, x, bit_cast<Settings>(settings)), Type::Float32);
  }
  const Domain domain = domain_of(step.from);
  if (domain == Domain::Float) return apply_as<float>(step, a, b);
  if (domain == Domain::Double) return apply_as<double>(step, a, b);
  if (domain == Domain::Signed) return apply_as<Index>(step, a, b);
  return apply_as<Bits>(step, a, b);
}

}  // namespace plait::cuda::kernels
