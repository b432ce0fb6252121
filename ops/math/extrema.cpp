// Max, Min and Clip.
#include <limits>

#include "ops/math/elementwise.h"

namespace plait {
namespace {

ShapeRule extremum_shape(Dim (*pick)(const Dim&, const Dim&)) {
  return broadcast_with_elements([pick](const Dims& operands) {
    Dim result = operands[0];
    for (size_t i = 1; i < operands.size(); ++i) result = pick(result, operands[i]);
    return result;
  });
}

template <class Pick>
void extremum_kernel(KernelContext& c) {
  // The output may share the buffer of any input, so only the last step writes to it.
  const int last = c.input_count() - 1;
  Tensor so_far = c.input(0);
  for (int i = std::min(last, 1); i <= last; ++i) {
    const Dims shape = broadcast(to_dims(so_far.shape()), to_dims(c.input(i).shape()));
    Tensor next = i == last ? c.output() : Tensor::uninitialized(so_far.dtype(), to_shape(shape));
    dispatch_numeric(so_far.dtype(),
                     [&]<class T>() { map_pairs<T>(so_far, c.input(i), next, Pick()); });
    so_far = std::move(next);
  }
}

// Inputs that tie share the gradient evenly, as in PyTorch's maximum.
void extremum_gradient(Builder& b, GradContext& g) {
  const Value y = g.output();
  std::vector<Value> wins;
  Value winners;
  for (int i = 0; i < g.input_count(); ++i) {
    wins.push_back(b.equal(g.input(i), y));
    const Value one_if_wins = b.cast(wins.back(), y.dtype());
    winners = winners ? winners + one_if_wins : one_if_wins;
  }
  const Value share = g.output_grad() / winners;
  for (int i = 0; i < g.input_count(); ++i)
    set_unbroadcast(b, g, i, [&] { return b.where(wins[i], share, 0); });
}

enum ClipInput { X, Low, High };

void clip_shape(ShapeContext& c) {
  same_shape(c);
  if (c.has_input(Low)) require_one_element(c, Low, "min");
  if (c.has_input(High)) require_one_element(c, High, "max");
}

// If min exceeds max, every element becomes max.
void clip_kernel(KernelContext& c) {
  dispatch_numeric(c.output().dtype(), [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    const T top = Limits::has_infinity ? Limits::infinity() : Limits::max();
    const T bottom = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    const T low = c.has_input(Low) ? c.input(Low).item<T>() : bottom;
    const T high = c.has_input(High) ? c.input(High).item<T>() : top;
    map_elements<T>(c.input(X), c.output(), [=](T x) { return Smaller()(Larger()(x, low), high); });
  });
}

// The gradient goes to x wherever it got through, on a bound too, and otherwise to the bound.
void clip_gradient(Builder& b, GradContext& g) {
  const Value dy = g.output_grad();
  const Value y = g.output();
  const Value passed = b.equal(g.input(X), y);
  if (g.wants(X)) g.set(X, b.where(passed, dy, 0));
  if (!g.wants(Low) && !g.wants(High)) return;

  const Value clipped = b.where(passed, 0, dy);
  const Value at_high = g.input(High) ? b.where(b.equal(y, g.input(High)), clipped, 0) : Value();
  const auto give = [&](int bound, const Value& gradient) {
    g.set(bound, b.reshape(b.reduce_sum(gradient), b.shape(g.input(bound))));
  };
  if (g.wants(Low)) give(Low, at_high ? clipped - at_high : clipped);
  if (g.wants(High)) give(High, at_high);
}

}  // namespace

void register_extremum_ops(OpRegistry& r) {
  define_elementwise(r, op::Max)
      .shape(extremum_shape(max))
      .kernel(extremum_kernel<Larger>)
      .gradient(extremum_gradient);
  define_elementwise(r, op::Min)
      .shape(extremum_shape(min))
      .kernel(extremum_kernel<Smaller>)
      .gradient(extremum_gradient);
  define_elementwise(r, op::Clip).shape(clip_shape).kernel(clip_kernel).gradient(clip_gradient);
}

}  // namespace plait
