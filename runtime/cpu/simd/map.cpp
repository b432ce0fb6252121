#include "runtime/cpu/simd/map.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "patterns/fusion/map_program.h"
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/map.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors-inl.h"
// After highway.h, which it needs.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// Whole vectors only. A repeating operand has a mask of 0, and so is always read at its start.
struct Loop {
  const float* data[3];
  int64_t mask[3];
  float* out;
  int64_t count;

  template <class F>
  HWY_INLINE void operator()(const F& f) const {
    const Loop l = *this;  // a copy, which the stores cannot alias
    const auto at = [&](int k, int64_t i) HWY_ATTR { return load(l.data[k] + (i & l.mask[k])); };
    for (int64_t i = 0; i < l.count; i += kLanes) {
      if constexpr (std::is_invocable_v<F, Vec>) {
        store(f(at(0, i)), l.out + i);
      } else if constexpr (std::is_invocable_v<F, Vec, Vec>) {
        store(f(at(0, i), at(1, i)), l.out + i);
      } else {
        store(f(at(0, i), at(1, i), at(2, i)), l.out + i);
      }
    }
  }
};

HWY_INLINE Vec as_number(hn::Mask<Tag> mask) {
  return hn::IfThenElseZero(mask, splat(1.0f));
}

HWY_NOINLINE Vec lane_by_lane(Vec a, Vec b, float (*f)(float, float)) {
  float first[kLanes], second[kLanes];
  store(a, first);
  store(b, second);
  for (int i = 0; i < kLanes; ++i) first[i] = f(first[i], second[i]);
  return load(first);
}

HWY_INLINE bool all_within(Vec x, float low, float high) {
  return hn::AllTrue(kTag, hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high))));
}

// Highway's functions hold only within a range; outside it, the C library's take over.
HWY_INLINE Vec log(Vec x) {
  if (all_within(x, FLT_MIN, FLT_MAX)) return hn::Log(kTag, x);
  return lane_by_lane(x, x, [](float a, float) { return std::log(a); });
}

HWY_INLINE Vec expm1(Vec x) {
  // Near zero, exp(x) - 1 would cancel.
  const Vec series =
      polynomial(x, 1 / 5040.0f, 1 / 720.0f, 1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 0.5f, 1.0f);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.35f)), hn::Mul(x, series),
                        hn::Sub(exp(x), splat(1)));
}

HWY_INLINE Vec log1p(Vec x) {
  if (all_within(x, -0.999f, 1e30f)) return hn::Log1p(kTag, x);
  return lane_by_lane(x, x, [](float a, float) { return std::log1p(a); });
}

constexpr float kLargestAngle = 39000;

HWY_INLINE Vec sin(Vec x) {
  if (all_within(x, -kLargestAngle, kLargestAngle)) return hn::Sin(kTag, x);
  return lane_by_lane(x, x, [](float a, float) { return std::sin(a); });
}

HWY_INLINE Vec cos(Vec x) {
  if (all_within(x, -kLargestAngle, kLargestAngle)) return hn::Cos(kTag, x);
  return lane_by_lane(x, x, [](float a, float) { return std::cos(a); });
}

HWY_INLINE Vec pow(Vec base, Vec exponent) {
  if (all_within(exponent, 2, 2)) return hn::Mul(base, base);
  if (all_within(exponent, 3, 3)) return hn::Mul(hn::Mul(base, base), base);
  return lane_by_lane(base, exponent, [](float a, float b) { return std::pow(a, b); });
}

HWY_INLINE Vec hard_sigmoid(Vec x, Vec alpha, Vec beta) {
  return at_most(at_least(hn::MulAdd(x, alpha, beta), hn::Zero(kTag)), splat(1.0f));
}

template <class Narrow>
HWY_INLINE Vec rounded_to(Vec x) {
  return hn::PromoteTo(kTag, hn::DemoteTo(hn::Rebind<Narrow, Tag>(), x));
}

// P(X <= x) + x * the density at x.
HWY_INLINE Vec gelu_slope(Vec x) {
  const Vec tail = normal_tail(at_most(hn::Abs(x), splat(kNormalTailEnd)));
  const Vec below = hn::IfThenElse(hn::Gt(x, hn::Zero(kTag)), hn::Sub(splat(1), tail), tail);
  const Vec bell = exp_nonpositive(hn::Mul(hn::Mul(x, x), splat(-0.5f)));
  return hn::MulAdd(hn::Mul(x, splat(0.398942280f)), bell, below);
}

// With s = sigmoid(v(x)), the slope of x * s is s + x * s * (1 - s) * v'(x).
HWY_INLINE Vec gelu_tanh_slope(Vec x) {
  const Vec square = hn::Mul(x, x);
  const Vec s = sigmoid(hn::Mul(x, polynomial(square, kGeluCubic, kGeluLinear)));
  const Vec density =
      hn::Mul(hn::NegMulAdd(s, s, s), polynomial(square, 3 * kGeluCubic, kGeluLinear));
  return hn::MulAdd(x, density, s);
}

#define PLAIT_MAP(op, parameters, result)             \
  case MapOp::op:                                     \
    loop([=] parameters HWY_ATTR { return result; }); \
    return true

bool map_vectors(const MapFunction& f, const Loop& loop) {
  const Vec alpha = splat(f.alpha), beta = splat(f.beta), zero = hn::Zero(kTag);
  switch (f.op) {
    case MapOp::Cast:
      PLAIT_MAP(Copy, (Vec x), x);
      PLAIT_MAP(Abs, (Vec x), hn::Abs(x));
      PLAIT_MAP(Neg, (Vec x), hn::Neg(x));
      PLAIT_MAP(Sign, (Vec x),
                hn::IfThenElse(hn::Gt(hn::Abs(x), zero), hn::CopySign(splat(1), x), hn::Abs(x)));
      PLAIT_MAP(Reciprocal, (Vec x), hn::Div(splat(1), x));
      PLAIT_MAP(Sqrt, (Vec x), hn::Sqrt(x));
      PLAIT_MAP(Exp, (Vec x), exp(x));
      PLAIT_MAP(Log, (Vec x), log(x));
      PLAIT_MAP(Expm1, (Vec x), expm1(x));
      PLAIT_MAP(Log1p, (Vec x), log1p(x));
      PLAIT_MAP(Erf, (Vec x), erf(x));
      PLAIT_MAP(Tanh, (Vec x), tanh(x));
      PLAIT_MAP(Sin, (Vec x), sin(x));
      PLAIT_MAP(Cos, (Vec x), cos(x));
      PLAIT_MAP(Floor, (Vec x), hn::Floor(x));
      PLAIT_MAP(Ceil, (Vec x), hn::Ceil(x));
      PLAIT_MAP(Round, (Vec x), hn::Round(x));
      PLAIT_MAP(Sigmoid, (Vec x), sigmoid(x));
      PLAIT_MAP(Gelu, (Vec x), gelu(x));
      PLAIT_MAP(GeluTanh, (Vec x), gelu_tanh(x));
      PLAIT_MAP(GeluSlope, (Vec x), gelu_slope(x));
      PLAIT_MAP(GeluTanhSlope, (Vec x), gelu_tanh_slope(x));
      PLAIT_MAP(HardSwish, (Vec x), hn::Mul(x, hard_sigmoid(x, splat(1.0f / 6), splat(0.5f))));
      PLAIT_MAP(RoundToFloat16, (Vec x), rounded_to<hwy::float16_t>(x));
      PLAIT_MAP(RoundToBFloat16, (Vec x), rounded_to<hwy::bfloat16_t>(x));
      PLAIT_MAP(IsNaN, (Vec x), as_number(hn::IsNaN(x)));
      PLAIT_MAP(Not, (Vec x), as_number(hn::Eq(x, zero)));
      PLAIT_MAP(Clamp, (Vec x), at_most(at_least(x, alpha), beta));
      PLAIT_MAP(LeakyRelu, (Vec x), hn::IfThenElse(hn::Gt(x, zero), x, hn::Mul(x, alpha)));
      PLAIT_MAP(HardSigmoid, (Vec x), hard_sigmoid(x, alpha, beta));
      PLAIT_MAP(Swish, (Vec x), times_sigmoid(x, hn::Mul(x, alpha)));
      PLAIT_MAP(Add, (Vec a, Vec b), hn::Add(a, b));
      PLAIT_MAP(Sub, (Vec a, Vec b), hn::Sub(a, b));
      PLAIT_MAP(Mul, (Vec a, Vec b), hn::Mul(a, b));
      PLAIT_MAP(Div, (Vec a, Vec b), hn::Div(a, b));
      PLAIT_MAP(Pow, (Vec a, Vec b), pow(a, b));
    case MapOp::Or:
      PLAIT_MAP(Max, (Vec a, Vec b), maximum(a, b));
    case MapOp::And:
      PLAIT_MAP(Min, (Vec a, Vec b), hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)));
      PLAIT_MAP(Equal, (Vec a, Vec b), as_number(hn::Eq(a, b)));
      PLAIT_MAP(Less, (Vec a, Vec b), as_number(hn::Lt(a, b)));
      PLAIT_MAP(LessOrEqual, (Vec a, Vec b), as_number(hn::Le(a, b)));
      PLAIT_MAP(Where, (Vec c, Vec a, Vec b), hn::IfThenElse(hn::Eq(c, zero), b, a));
    default:
      return false;
  }
}

#undef PLAIT_MAP

}  // namespace

bool can_map(MapOp op) {
  return map_vectors({op}, {});
}

void map(const MapFunction& f, const MapOperand* operands, float* out, int64_t count) {
  const int arity = operand_count(f.op);
  Loop loop{.out = out, .count = count / kLanes * kLanes};
  for (int k = 0; k < arity; ++k) {
    loop.data[k] = operands[k].data;
    loop.mask[k] = operands[k].repeats ? 0 : -1;
  }
  if (loop.count > 0) map_vectors(f, loop);

  // The last few go through a whole vector, filled up with ones, which every function takes.
  const int64_t done = loop.count, rest = count - done;
  if (rest == 0) return;
  float staged[3][kLanes];
  for (int k = 0; k < arity; ++k) {
    if (operands[k].repeats) continue;
    store(hn::LoadNOr(splat(1), kTag, operands[k].data + done, rest), staged[k]);
    loop.data[k] = staged[k];
  }
  loop.out = staged[0];
  loop.count = kLanes;
  map_vectors(f, loop);
  store(load(staged[0]), out + done, rest);
}

constexpr hn::Rebind<uint8_t, Tag> kByteTag;

void bools_to_floats(const bool* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto bytes = hn::LoadU(kByteTag, reinterpret_cast<const uint8_t*>(from + i));
    store(at_most(hn::ConvertTo(kTag, hn::PromoteTo(kIntTag, bytes)), splat(1)), to + i);
  }
  for (; i < count; ++i) to[i] = from[i];
}

void floats_to_bools(const float* from, bool* to, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto bytes = hn::DemoteTo(kByteTag, hn::ConvertInRangeTo(kIntTag, load(from + i)));
    hn::StoreU(bytes, kByteTag, reinterpret_cast<uint8_t*>(to + i));
  }
  for (; i < count; ++i) to[i] = from[i] != 0;
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(can_map);
HWY_EXPORT(map);
HWY_EXPORT(bools_to_floats);
HWY_EXPORT(floats_to_bools);

bool can_map(MapOp op) {
  return HWY_DYNAMIC_DISPATCH(can_map)(op);
}

void map(const MapFunction& f, const MapOperand* operands, float* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(map)(f, operands, out, count);
}

void bools_to_floats(const bool* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(bools_to_floats)(from, to, count);
}

void floats_to_bools(const float* from, bool* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(floats_to_bools)(from, to, count);
}

}  // namespace plait::cpu::simd
#endif
