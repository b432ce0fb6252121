// PopART's element-wise ops.
#include <cmath>

#include "ops/graphcore/families.h"
#include "ops/math/elementwise.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

Results scale(Builder& b, const OpCall& c) {
  return b.scale(c.input(0), c.attrs[attr::scale]);
}

Results scaled_add(Builder& b, const OpCall& c) {
  const auto term = [&](int i, AttributeHandle<double> attribute) {
    const Value x = widen(b, c.input(i));
    const Value factor = c.input(i + 2);
    return factor ? x * as_type(b, factor, x.dtype()) : b.scale(x, c.attrs[attribute]);
  };
  const Value first = term(0, attr::scale0);
  return as_type(b, first + term(1, attr::scale1), c.input(0).dtype());
}

void atan2_kernel(KernelContext& c) {
  dispatch_float(c.output().dtype(), [&]<class T>() {
    map_pairs<T>(c.input(0), c.input(1), c.output(), [](T y, T x) { return std::atan2(y, x); });
  });
}

void atan2_gradient(Builder& b, GradContext& g) {
  const DType dtype = g.output().dtype();
  const Value y = widen(b, g.input(0));
  const Value x = widen(b, g.input(1));
  const Value scaled = widen(b, g.output_grad()) / (x * x + y * y);
  if (g.wants(0)) g.set(0, as_type(b, unbroadcast(b, scaled * x, y), dtype));
  if (g.wants(1)) g.set(1, as_type(b, -unbroadcast(b, scaled * y, x), dtype));
}

Results tanh_gelu(Builder& b, const OpCall& c) {
  return b.gelu(c.input(0), {.approximate = "tanh"});
}

Results bitwise_xnor(Builder& b, const OpCall& c) {
  return b.bitwise_not(b.bitwise_xor(c.input(0), c.input(1)));
}

Decomposition modulo(bool fmod) {
  return [fmod](Builder& b, const OpCall& c) -> Results {
    return b.mod(c.input(0), b.stop_gradient(c.input(1)), {.fmod = fmod});
  };
}

Results increment_mod(Builder& b, const OpCall& c) {
  const DType dtype = c.input(0).dtype();
  const auto number = [&](AttributeHandle<double> name) {
    return scalar(b, c.attrs[name], widened(dtype));
  };
  const Value sum = as_type(b, c.input(0), widened(dtype)) + number(attr::increment);
  return as_type(b, b.mod(sum, number(attr::modulus), {.fmod = true}), dtype);
}

// Not floor(|x| + 0.5), whose sum rounds the number just below a half up.
Results round_halves_away(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  const Value to_even = b.round(x);
  return b.where(b.equal(b.abs(x - to_even), 0.5), x + b.sign(x) * 0.5, to_even);
}

// Like ONNX's Dropout, it is the identity in a model that is not being trained.
Results shaped_dropout(Builder& b, const OpCall& c) {
  const double ratio = c.attrs[attr::ratio];
  require(ratio >= 0 && ratio < 1, "the ratio needs to be at least 0 and below 1, got {}", ratio);
  return b.identity(c.input(0));
}

DType normalized_type(DType image) {
  return is_float(image) ? image : DType::Float16;
}

void normalize_image_shape(ShapeContext& c) {
  c.set_dtype(0, normalized_type(c.dtype(0)));
  Dims shape = c.shape(0);
  require(!shape.empty() && may_equal(shape.back(), 3),
          "the image needs 3 channels on its last axis, got shape {}", shape);
  require_broadcasts_to(c, 1, "offsets", shape);
  require_broadcasts_to(c, 2, "scales", shape);
  shape.back() = 4;
  c.set_shape(0, shape);
}

Results normalize_image(Builder& b, const OpCall& c) {
  const DType dtype = normalized_type(c.input(0).dtype());
  const auto wide = [&](int i) { return as_type(b, c.input(i), widened(dtype)); };
  const Value centred = wide(0) * c.attrs[attr::scale] - wide(1);
  return b.pad(as_type(b, centred * wide(2), dtype), {0, 1}, {}, {-1});
}

}  // namespace

void register_graphcore_elementwise(OpRegistry& r) {
  r.define(op::graphcore::Scale).decompose(scale);
  r.define(op::graphcore::ScaledAdd).decompose(scaled_add);
  define_alias(r, op::graphcore::Expm1, op::Expm1);
  define_alias(r, op::graphcore::Log1p, op::Log1p);
  define_elementwise(r, op::graphcore::Atan2).kernel(atan2_kernel).gradient(atan2_gradient);
  define_alias(r, op::graphcore::Swish, op::Swish);
  define_alias(r, op::graphcore::GeluErf, op::Gelu);
  r.define(op::graphcore::Gelu).decompose(tanh_gelu);

  define_alias(r, op::graphcore::BitwiseNot, op::BitwiseNot);
  define_alias(r, op::graphcore::BitwiseAnd, op::BitwiseAnd);
  define_alias(r, op::graphcore::BitwiseOr, op::BitwiseOr);
  define_alias(r, op::graphcore::BitwiseXor, op::BitwiseXor);
  r.define(op::graphcore::BitwiseXnor).decompose(bitwise_xnor);

  r.define(op::graphcore::Fmod).decompose(modulo(true));
  r.define(op::graphcore::Remainder).decompose(modulo(false));
  r.define(op::graphcore::IncrementMod).decompose(increment_mod);
  r.define(op::graphcore::Round).decompose(round_halves_away).gradient(zero_gradient);
  define_alias(r, op::graphcore::NearbyInt, op::Round);
  r.define(op::graphcore::ShapedDropout).decompose(shaped_dropout);
  r.define(op::graphcore::NormalizeImage).shape(normalize_image_shape).decompose(normalize_image);
}

}  // namespace plait
