// Quantised tensors, and exact products of 8-bit ones.
#include <algorithm>
#include <functional>

#include "ops/nn/convolution.h"
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

constexpr DType kReal = DType::Float32;

// QuantizeLinear and DequantizeLinear

enum Input { X, Scale, ZeroPoint };

bool is_single(const Dims& shape) {
  return product(shape) == 1;
}

int quantized_axis(const Attributes& attrs, int rank) {
  return rank == 1 ? 0 : normalize_axis(attrs[attr::axis], rank);
}

void require_granularity(const ShapeContext& c, Input input, std::string_view name) {
  if (!c.has_input(input) || may_equal(product(c.shape(input)), 1)) return;
  Dims expected = c.shape(X);
  const int axis = quantized_axis(c.attrs(), c.rank(X));
  const int64_t block = c.attrs()[attr::block_size];
  if (block > 0) expected[axis] = ceil_div(expected[axis], block);
  require_shape(c, input, name, block > 0 ? expected : Dims{expected[axis]});
}

void linear_shape(ShapeContext& c) {
  const int64_t block = c.attrs()[attr::block_size];
  require(0 <= block && block <= INT32_MAX, "block_size {} is out of range", block);
  same_shape(c);
  require_granularity(c, Scale, "scale");
  require_granularity(c, ZeroPoint, "zero_point");
}

// A scale or zero point, in the given type and shaped to broadcast against x.
Value parameter_of(Builder& b, const OpCall& c, Input input, DType dtype) {
  const Value parameter = as_type(b, c.input(input), dtype);
  if (is_single(parameter.shape())) return reshape_to(b, parameter, {});
  const Dims x = c.input(X).shape();
  const int axis = quantized_axis(c.attrs, c.input(X).rank());
  if (const int64_t block = c.attrs[attr::block_size]; block > 0) {
    return b.gather(parameter, positions(b, x[axis]) / block, {.axis = axis});
  }
  Dims shape(x.size() - axis, Dim(1));
  shape[0] = product(parameter.shape());
  return reshape_to(b, parameter, shape);
}

// output_dtype, or the fallback if it is not set.
DType stated_dtype(const Attributes& attrs, AttributeHandle<DType> name, DType fallback) {
  return attrs.has(name) && attrs[name] != DType::Undefined ? attrs[name] : fallback;
}

DType quantized_dtype(const Attributes& attrs, const Type* zero_point) {
  const DType dtype =
      stated_dtype(attrs, attr::output_dtype, zero_point ? zero_point->dtype : DType::UInt8);
  require(!zero_point || zero_point->dtype == dtype, "output_dtype {} is not the zero point's type",
          dtype);
  return dtype;
}

// From a number of steps to the quantised type. The zero point may be absent.
Value saturated(Builder& b, const Value& steps, const Value& zero_point, DType dtype,
                bool saturate_floats = true) {
  const auto shifted = [&](const Value& x) { return zero_point ? x + zero_point : x; };
  if (is_float(dtype)) return b.cast(shifted(steps), dtype, {.saturate = saturate_floats});
  const auto [least, greatest] = integer_limits(dtype);
  return b.cast(b.clip(shifted(b.round(steps)), least, greatest), dtype);
}

void quantize_shape(ShapeContext& c) {
  c.set_dtype(0,
              quantized_dtype(c.attrs(), c.has_input(ZeroPoint) ? &c.input(ZeroPoint) : nullptr));
  linear_shape(c);
}

Results decompose_quantize(Builder& b, const OpCall& c) {
  const Value zero_point = c.input(ZeroPoint);
  const DType dtype = quantized_dtype(c.attrs, zero_point ? &zero_point.type() : nullptr);
  DType precision = stated_dtype(c.attrs, attr::precision, c.input(Scale).dtype());
  if (!is_float(precision) || size_of(precision) == 1) precision = kReal;
  const Value quotient =
      widen(b, as_type(b, c.input(X), precision) / parameter_of(b, c, Scale, precision));
  // The limits of 32-bit integers are beyond float32.
  const Value steps = size_of(dtype) > 2 ? as_type(b, quotient, DType::Float64) : quotient;
  return saturated(b, steps, zero_point ? parameter_of(b, c, ZeroPoint, steps.dtype()) : Value(),
                   dtype, c.attrs[attr::saturate]);
}

void dequantize_shape(ShapeContext& c) {
  const DType dtype = stated_dtype(c.attrs(), attr::output_dtype, c.dtype(Scale));
  require(is_float(dtype), "output_dtype must be a float type, got {}", dtype);
  c.set_dtype(0, dtype);
  linear_shape(c);
}

Results decompose_dequantize(Builder& b, const OpCall& c) {
  const DType dtype = stated_dtype(c.attrs, attr::output_dtype, c.input(Scale).dtype());
  const DType wide = widened(dtype);
  Value steps = as_type(b, c.input(X), wide);
  if (c.input(ZeroPoint)) steps = steps - parameter_of(b, c, ZeroPoint, wide);
  return as_type(b, steps * parameter_of(b, c, Scale, wide), dtype);
}

void dynamic_quantize_shape(ShapeContext& c) {
  c.set_shape(1, {});
  c.set_shape(2, {});
  same_shape(c);
}

// The range is stretched to hold 0. If that is all it holds, the scale is 1.
Results decompose_dynamic_quantize(Builder& b, const OpCall& c) {
  const Value x = c.input(X);
  const Value least = b.min({b.reduce_min(x, {}, {.keepdims = false}), 0});
  const Value greatest = b.max({b.reduce_max(x, {}, {.keepdims = false}), 0});
  const Value scale = b.where(b.equal(least, greatest), 1, (greatest - least) / 255);
  const Value zero_point = saturated(b, -least / scale, {}, DType::UInt8);
  return {b.quantize_linear(x, scale, zero_point), scale, zero_point};
}

// Products

// x less its zero point, which may be absent, as float32.
Value centred(Builder& b, const Value& x, const Value& zero_point) {
  require(size_of(x.dtype()) == 1, "needs 8-bit operands, got {}", x.dtype());
  if (!zero_point) return b.cast(x, kReal);
  require(zero_point.dtype() == x.dtype(), "an operand of type {} has a zero point of type {}",
          x.dtype(), zero_point.dtype());
  return b.cast(x, kReal) - b.cast(zero_point, kReal);
}

// A parameter that is one number, or a vector along the axis that lies `trailing` from the last.
Value before_axes(Builder& b, const Value& parameter, int trailing) {
  if (!parameter || parameter.rank() != 1) return parameter;
  if (is_single(parameter.shape())) return reshape_to(b, parameter, {});
  return trailing == 0 ? parameter : b.unsqueeze(parameter, axes_between(1, trailing + 1));
}

// An operand of a product, and the axis that is summed over.
struct Factor {
  Value value;
  int64_t axis;
};
using Product = std::function<Value(const Value&, const Value&)>;

// The int32 product of centred operands, where `count` positions along their axes each give `terms`
// terms of a sum. float32 holds every integer up to 2^24, and so a sum of 256 terms of at most
// 255^2: longer sums are cut into such pieces, which the fast float kernels compute exactly.
Value exact_product(Builder& b, const Factor& left, const Factor& right, const Dim& count,
                    const Dim& terms, const Product& multiply) {
  constexpr int64_t kExactTerms = 256;
  constexpr int64_t kMostPieces = 64;
  const int64_t piece = terms.is_constant() ? kExactTerms / std::max<int64_t>(terms.value(), 1) : 0;
  if (!count.is_constant() || piece == 0 || count.value() > piece * kMostPieces) {
    const Value wide =
        multiply(b.cast(left.value, DType::Float64), b.cast(right.value, DType::Float64));
    return b.cast(b.cast(wide, DType::Int64), DType::Int32);
  }
  if (count.value() <= piece) return b.cast(multiply(left.value, right.value), DType::Int32);
  Value total;
  for (int64_t begin = 0; begin < count.value(); begin += piece) {
    const int64_t end = begin + piece < count.value() ? begin + piece : INT64_MAX;
    const Value part = b.cast(multiply(slice_axis(b, left.value, left.axis, begin, end),
                                       slice_axis(b, right.value, right.axis, begin, end)),
                              DType::Int32);
    total = total ? total + part : part;
  }
  return total;
}

Results decompose_matmul_integer(Builder& b, const OpCall& c) {
  const Value left = centred(b, c.input(0), before_axes(b, c.input(2), 1));
  const Value right = centred(b, c.input(1), before_axes(b, c.input(3), 0));
  require(left.rank() > 0 && right.rank() > 0, "cannot multiply scalars");
  const int64_t rows = right.rank() == 1 ? -1 : -2;
  require(may_equal(left.dim(-1), right.dim(rows)), "cannot multiply {} by {}", left.shape(),
          right.shape());
  return exact_product(b, {left, -1}, {right, rows}, unify(right.dim(rows), left.dim(-1)), 1,
                       [&](const Value& x, const Value& w) { return b.matmul(x, w); });
}

void conv_integer_shape(ShapeContext& c) {
  c.set_shape(0, conv_shape(c.attrs(), c.shape(0), c.shape(1)));
  require_broadcasts_to(c, 2, "x_zero_point", {1});
  require_broadcasts_to(c, 3, "w_zero_point", {c.shape(1)[0]});
}

Results decompose_conv_integer(Builder& b, const OpCall& c) {
  // The shape rule has checked w only if x has a rank, so without one this waits too.
  conv_shape(c.attrs, c.input(0).shape(), c.input(1).shape());
  const Value x = centred(b, c.input(0), c.input(2));
  const Value w = centred(b, c.input(1), before_axes(b, c.input(3), c.input(1).rank() - 1));
  const Dim taps = product(std::span(w.shape()).subspan(2));
  // The channels of groups cannot be cut by one slice.
  const bool whole = c.attrs[attr::group] > 1;
  return exact_product(b, {x, 1}, {w, 1}, whole ? Dim(1) : w.dim(1), whole ? w.dim(1) * taps : taps,
                       [&](const Value& image, const Value& kernel) {
                         return b.op(op::Conv, {image, kernel}, c.attrs);
                       });
}

enum QLinearInput { A, AScale, AZeroPoint, B, BScale, BZeroPoint, YScale, YZeroPoint, Bias };

// Quantises sums of products. A vector of parameters lies `trailing` axes before the last.
Value requantized(Builder& b, const OpCall& c, const Value& sums, int a_trailing, int b_trailing) {
  const auto real = [&](QLinearInput input, int trailing) {
    return before_axes(b, as_type(b, c.input(input), kReal), trailing);
  };
  const Value factor =
      real(AScale, a_trailing) * real(BScale, b_trailing) / real(YScale, a_trailing);
  const Value steps = as_type(b, sums, kReal) * factor, zero_point = c.input(YZeroPoint);
  if (is_single(zero_point.shape()))
    return b.quantize_linear(steps, scalar(b, 1, kReal), zero_point);
  return saturated(b, steps, real(YZeroPoint, a_trailing), zero_point.dtype());
}

Results decompose_qlinear_matmul(Builder& b, const OpCall& c) {
  const Value sums =
      is_integer(c.input(A).dtype()) && is_integer(c.input(B).dtype())
          ? b.matmul_integer(c.input(A), c.input(B), c.input(AZeroPoint), c.input(BZeroPoint))
          : b.matmul(centred(b, c.input(A), before_axes(b, c.input(AZeroPoint), 1)),
                     centred(b, c.input(B), before_axes(b, c.input(BZeroPoint), 0)));
  return requantized(b, c, sums, 1, 0);
}

Results decompose_qlinear_conv(Builder& b, const OpCall& c) {
  Value sums = b.op(op::ConvInteger,
                    {c.input(A), c.input(B), c.input(AZeroPoint), c.input(BZeroPoint)}, c.attrs);
  if (c.input(Bias)) sums = sums + per_channel(b, c.input(Bias), sums.rank());
  return requantized(b, c, sums, sums.rank() - 2, sums.rank() - 2);
}

}  // namespace

void register_quantization(OpRegistry& r) {
  r.define(op::QuantizeLinear).shape(quantize_shape).decompose(decompose_quantize);
  r.define(op::DequantizeLinear).shape(dequantize_shape).decompose(decompose_dequantize);
  r.define(op::DynamicQuantizeLinear)
      .shape(dynamic_quantize_shape)
      .decompose(decompose_dynamic_quantize);
  r.define(op::MatMulInteger).decompose(decompose_matmul_integer);
  r.define(op::ConvInteger).shape(conv_integer_shape).decompose(decompose_conv_integer);
  r.define(op::QLinearMatMul).decompose(decompose_qlinear_matmul);
  r.define(op::QLinearConv).decompose(decompose_qlinear_conv);
}

}  // namespace plait
