#include "ops/nn/formulas.h"

#include <algorithm>
#include <cmath>

namespace plait {

void set_narrowed(Builder& b, GradContext& g, int i, const Value& gradient) {
  if (g.wants(i)) g.set(i, as_type(b, gradient, g.input(i).dtype()));
}

Ints axes_but_channels(int rank) {
  Ints axes = axes_between(2, rank);
  axes.insert(axes.begin(), 0);
  return axes;
}

Value per_channel(Builder& b, const Value& vector, int rank) {
  return rank <= 2 ? vector : b.unsqueeze(vector, axes_between(1, rank - 1));
}

Value channel_sums(Builder& b, const Value& x) {
  // A vector is one channel.
  return b.reduce_sum(x, axes_but_channels(x.rank()), {.keepdims = x.rank() == 1});
}

Value size_as(Builder& b, const Dim& size, DType dtype) {
  if (size.is_constant()) return b.constant(Tensor::scalar(size.value()).astype(dtype));
  return b.cast(size, dtype);
}

Value positions(Builder& b, const Dim& count, DType dtype) {
  return as_type(b, b.range(0, count, 1), dtype);
}

Value filled(Builder& b, const Dims& shape, double number, DType dtype) {
  return b.expand(scalar(b, number, dtype), shape);
}

Dims known_sizes(const Value& sizes) {
  const std::optional<Dims> elements = fact_of(sizes).symbolic_elements();
  if (elements && std::ranges::none_of(*elements, &Dim::is_unknown)) return *elements;
  return to_dims(known_ints(sizes));
}

Value swap_axes(Builder& b, const Value& x, int64_t first, int64_t second) {
  Ints order = axes_between(0, x.rank());
  std::swap(order[normalize_axis(first, x.rank())], order[normalize_axis(second, x.rank())]);
  return b.transpose(x, order);
}

Value slice_axis(Builder& b, const Value& x, int64_t axis, const Dim& begin, const Dim& end) {
  return b.slice(x, Dims{begin}, Dims{end}, {axis});
}

Value pick(Builder& b, const Value& x, int64_t axis, int64_t index) {
  return b.squeeze(slice_axis(b, x, axis, index, index + 1), {axis});
}

std::pair<double, double> integer_limits(DType dtype) {
  using enum DType;
  int bits = 8 * static_cast<int>(size_of(dtype));
  if (dtype == Int4 || dtype == UInt4) bits = 4;
  if (dtype == Int2 || dtype == UInt2) bits = 2;
  const bool is_signed = to_string(dtype).starts_with("int");
  const double bound = std::ldexp(1.0, is_signed ? bits - 1 : bits);
  return {is_signed ? -bound : 0, std::floor(std::nextafter(bound, 0.0))};
}

Value abs_power(Builder& b, const Value& x, int64_t p) {
  require(p >= 1, "p must be at least 1, got {}", p);
  if (p == 1) return b.abs(x);
  if (p == 2) return x * x;
  return b.pow(b.abs(x), scalar(b, static_cast<double>(p), x.dtype()));
}

Value root(Builder& b, const Value& x, int64_t p) {
  if (p == 1) return x;
  const Value is_zero = b.equal(x, 0);
  const Value positive = b.where(is_zero, 1, x);
  if (p == 2) return b.where(is_zero, 0, b.sqrt(positive));
  return b.where(is_zero, 0, b.pow(positive, scalar(b, 1 / static_cast<double>(p), x.dtype())));
}

void require_shape(const ShapeContext& c, int input, std::string_view name, const Dims& expected) {
  if (!c.has_input(input) || !c.input(input).shape) return;
  require(may_equal(c.shape(input), expected), "{} needs shape {}, got {}", name, expected,
          c.shape(input));
}

const Dims& shape_of_rank(const ShapeContext& c, int input, std::string_view name, int rank) {
  require(c.rank(input) == rank, "{} needs rank {}, got shape {}", name, rank, c.shape(input));
  return c.shape(input);
}

void require_broadcasts_to(const ShapeContext& c, int input, std::string_view name,
                           const Dims& target) {
  if (!c.has_input(input) || !c.input(input).shape) return;
  const Dims& shape = c.shape(input);
  const auto fits = [](const Dim& size, const Dim& wanted) {
    return may_equal(size, 1) || may_equal(size, wanted);
  };
  require(shape.size() <= target.size() &&
              std::equal(shape.rbegin(), shape.rend(), target.rbegin(), fits),
          "{} {} does not broadcast to {}", name, shape, target);
}

int choice(const Attributes& attrs, AttributeHandle<std::string> name,
           std::initializer_list<std::string_view> allowed) {
  const std::string& given = attrs[name];
  const auto* found = std::ranges::find(allowed, given);
  require(found != allowed.end(), "{} must be one of {}, got '{}'", name, allowed, given);
  return static_cast<int>(found - allowed.begin());
}

}  // namespace plait
