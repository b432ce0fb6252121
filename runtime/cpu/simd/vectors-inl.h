// The float vector of the target being compiled, and functions on it. They pass NaN on, and are
// within a few units in the last place unless a comment says otherwise.
#if defined(PLAIT_SIMD_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_VECTORS_INL_H
#undef PLAIT_SIMD_VECTORS_INL_H
#else
#define PLAIT_SIMD_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr hn::RebindToSigned<Tag> kIntTag;
constexpr int64_t kLanes = hn::MaxLanes(kTag);
/// A product's tile holds 6 rows of so many vectors of sums. With one row of B and an element of A,
/// they must fit the registers: 32, or 16 before AVX-512.
constexpr int kPanelVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;

HWY_INLINE Vec splat(float x) {
  return hn::Set(kTag, x);
}

/// As many elements of another type as a Vec has floats.
template <class T>
using VecOf = hn::Vec<hn::Rebind<T, Tag>>;

/// The first `count` lanes, where count is from 1 to kLanes. The others load as zero.
template <class T>
HWY_INLINE VecOf<T> load(const T* p, int64_t count = kLanes) {
  const hn::Rebind<T, Tag> tag;
  return count == kLanes ? hn::LoadU(tag, p) : hn::LoadN(tag, p, count);
}

template <class T>
HWY_INLINE void store(VecOf<T> v, T* p, int64_t count = kLanes) {
  const hn::Rebind<T, Tag> tag;
  count == kLanes ? hn::StoreU(v, tag, p) : hn::StoreN(v, tag, p, count);
}

/// Calls body(offset, lanes) for each vector of [0, count); only the last may have fewer lanes.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, count - i);
}

/// x, but no less than `low`, or no more than `high`. Unlike Max and Min, these keep a NaN in x.
HWY_INLINE Vec at_least(Vec x, Vec low) {
#if HWY_ARCH_X86
  return hn::Max(low, x);  // the instruction gives its second operand if either is NaN
#else
  return hn::IfThenElse(hn::Lt(x, low), low, x);
#endif
}

HWY_INLINE Vec at_most(Vec x, Vec high) {
#if HWY_ARCH_X86
  return hn::Min(high, x);
#else
  return hn::IfThenElse(hn::Gt(x, high), high, x);
#endif
}

/// NaN if either is.
HWY_INLINE Vec maximum(Vec a, Vec b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
}

/// Horner's rule, with the highest coefficient first. The coefficients below are minimax fits.
template <class... Rest>
HWY_INLINE Vec polynomial(Vec x, float highest, Rest... rest) {
  Vec sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

// Adding this rounds a small number to an integer, which is then in the low bits of the sum.
constexpr float kRounder = 12582912.0f + 127;  // 1.5 * 2^23, and the exponent's bias

/// 2^n, given n + kRounder, for n in [-126, 127]; 0 for n = -127, and infinity for 128.
HWY_INLINE Vec power_of_two(Vec shifted) {
  return hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(kIntTag, shifted)));
}

/// exp(x - n * ln 2), for the n nearest to x / ln 2.
HWY_INLINE Vec exp_of_remainder(Vec x, Vec n) {
  // ln 2 in two parts, of which the first times n is exact.
  Vec r = hn::MulAdd(n, splat(-0.693359375f), x);
  r = hn::MulAdd(n, splat(2.12194440e-4f), r);
  return polynomial(r, 0.00138146001f, 0.00836871563f, 0.0416683879f, 0.166665206f, 0.499999934f,
                    1.0f, 1.0f);
}

constexpr float kLog2E = 1.44269504f;

/// exp(x) for x <= 0. Results below the smallest normal number may be 0.
HWY_INLINE Vec exp_nonpositive(Vec x) {
  x = at_least(x, splat(-88.0f));
  const Vec shifted = hn::MulAdd(x, splat(kLog2E), splat(kRounder));
  return hn::Mul(exp_of_remainder(x, hn::Sub(shifted, splat(kRounder))), power_of_two(shifted));
}

HWY_INLINE Vec exp(Vec x) {
  x = at_most(at_least(x, splat(-105.0f)), splat(90.0f));
  const Vec rounder = splat(kRounder);
  const Vec n = hn::Sub(hn::MulAdd(x, splat(kLog2E), rounder), rounder);
  // 2^n in two halves, since it may itself overflow or underflow.
  const Vec half = hn::MulAdd(n, splat(0.5f), rounder);
  const Vec rest = hn::Add(hn::Sub(n, hn::Sub(half, rounder)), rounder);
  return hn::Mul(hn::Mul(exp_of_remainder(x, n), power_of_two(half)), power_of_two(rest));
}

/// factor * sigmoid(x). The exponential becomes infinite where the result is below the least normal
/// number.
HWY_INLINE Vec times_sigmoid(Vec factor, Vec x) {
  const Vec t = at_most(at_least(hn::Neg(x), splat(-88.0f)), splat(89.0f));
  const Vec shifted = hn::MulAdd(t, splat(kLog2E), splat(kRounder));
  const Vec remainder = exp_of_remainder(t, hn::Sub(shifted, splat(kRounder)));
  return hn::Div(factor, hn::MulAdd(remainder, power_of_two(shifted), splat(1.0f)));
}

HWY_INLINE Vec sigmoid(Vec x) {
  return times_sigmoid(splat(1.0f), x);
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec size = hn::Abs(x), one = splat(1.0f);
  const Vec near_zero =
      hn::Mul(size, polynomial(hn::Mul(x, x), -0.00590585673f, 0.0208053745f, -0.0537866805f,
                               0.133319582f, -0.333332993f, 1.0f));
  const Vec e = exp_nonpositive(hn::Mul(size, splat(-2.0f)));
  const Vec far = hn::Div(hn::Sub(one, e), hn::Add(one, e));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.6f)), near_zero, far), x);
}

constexpr float kNormalTailEnd = 6.0f;

/// P(X > t) for a standard normal X and t in [0, kNormalTailEnd], to 1e-7 absolutely.
HWY_INLINE Vec normal_tail(Vec t) {
  const Vec log2 = polynomial(t, 1.20048224e-07f, -3.12323538e-06f, 3.17803833e-05f,
                              -0.00013183453f, -0.000288337449f, 0.00726964724f, -0.0526345989f,
                              -0.459167201f, -1.15110904f, -1.0f);
  const Vec shifted = hn::Add(log2, splat(kRounder));
  const Vec r = hn::Sub(log2, hn::Sub(shifted, splat(kRounder)));
  return hn::Mul(power_of_two(shifted), polynomial(r, 0.00132647242f, 0.00967151324f, 0.0555073376f,
                                                   0.240222421f, 0.693146978f, 1.0f));
}

HWY_INLINE Vec erf(Vec x) {
  const Vec size = hn::Abs(x);
  const Vec near_zero =
      hn::Mul(size, polynomial(hn::Mul(x, x), 7.88911977e-05f, -0.00080208416f, 0.00518953541f,
                               -0.0268544447f, 0.112836002f, -0.376126271f, 1.12837917f));
  const Vec t = at_most(hn::Mul(size, splat(1.41421356f)), splat(kNormalTailEnd));
  const Vec far = hn::MulAdd(normal_tail(t), splat(-2.0f), splat(1.0f));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(1.0f)), near_zero, far), x);
}

/// x * P(X <= x) = max(x, 0) - |x| * P(X > |x|).
HWY_INLINE Vec gelu(Vec x) {
  const Vec size = hn::Abs(x), end = splat(kNormalTailEnd);
  const Vec t = hn::IfThenElseZero(hn::Lt(size, end), size);
  return hn::NegMulAdd(t, normal_tail(t), at_least(x, hn::Zero(kTag)));
}

constexpr float kGeluLinear = 1.59576912f, kGeluCubic = 0.044715f * kGeluLinear;

/// x * (1 + tanh(u)) / 2 = x * sigmoid(2 * u), with u = sqrt(2 / pi) * (x + 0.044715 * x^3).
HWY_INLINE Vec gelu_tanh(Vec x) {
  return times_sigmoid(x, hn::Mul(x, polynomial(hn::Mul(x, x), kGeluCubic, kGeluLinear)));
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
