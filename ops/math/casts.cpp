// Changing the element type.
#include <cstring>

#include "ops/math/elementwise.h"

namespace plait {
namespace {

CastRules cast_rules(const Attributes& attrs) {
  const bool saturate = attrs[attr::saturate];
  const std::string& mode = attrs[attr::round_mode];
  if (mode == "up") return {saturate, CastRules::Rounding::Up};
  if (mode == "down") return {saturate, CastRules::Rounding::Down};
  require(mode == "nearest", "round_mode must be 'up', 'down' or 'nearest', got '{}'", mode);
  return {saturate, CastRules::Rounding::Nearest};
}

Dim truth_element(const Dims& x) {
  if (x[0].is_constant()) return x[0].value() == 0 ? 0 : 1;
  return provably_le(1, x[0]) || provably_le(x[0], -1) ? Dim(1) : Dim::unknown();
}

void cast_shape(ShapeContext& c) {
  const DType to = c.attrs()[attr::to];
  c.set_dtype(0, to);
  cast_rules(c.attrs());
  c.set_shape(0, c.shape(0));
  follow_elements(c, [to](const Dims& x) { return to == DType::Bool ? truth_element(x) : x[0]; });
}

void cast_kernel(KernelContext& c) {
  convert(c.input(0), c.output(), cast_rules(c.attrs()));
}

void cast_gradient(Builder& b, GradContext& g) {
  g.set(0, as_type(b, g.output_grad(), g.input(0).dtype()));
}

Results decompose_cast_like(Builder& b, const OpCall& c) {
  return b.cast(c.input(0), c.input(1).dtype(),
                {.saturate = c.attrs[attr::saturate], .round_mode = c.attrs[attr::round_mode]});
}

size_t bit_width(DType dtype) {
  if (dtype == DType::Int2 || dtype == DType::UInt2) return 2;
  if (dtype == DType::Int4 || dtype == DType::UInt4 || dtype == DType::Float4E2M1) return 4;
  return 8 * size_of(dtype);
}

void bit_cast_shape(ShapeContext& c) {
  const DType from = c.dtype(0);
  const DType to = c.attrs()[attr::to];
  c.set_dtype(0, to);
  require(from != DType::String && to != DType::String, "strings have no bits to read");
  require(bit_width(from) == bit_width(to), "{} has {} bits, but {} has {}", from, bit_width(from),
          to, bit_width(to));
  c.set_shape(0, c.shape(0));
}

void bit_cast_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  if (c.output().dtype() == DType::Bool) {  // A bool must hold 0 or 1.
    convert(Tensor::borrow(DType::UInt8, x.shape(), x.raw()), c.output());
  } else {
    std::memcpy(c.output().raw(), x.raw(), x.bytes());
  }
}

}  // namespace

void register_cast_ops(OpRegistry& r) {
  r.define(op::Cast)
      .shape(cast_shape)
      .kernel(cast_kernel)
      .gradient(cast_gradient)
      .with(Trait::Elementwise);
  r.define(op::CastLike).decompose(decompose_cast_like).shape_only(1);
  r.define(op::BitCast)
      .shape(bit_cast_shape)
      .kernel(bit_cast_kernel)
      .no_gradient("bits are not a smooth function of a number");
}

}  // namespace plait
