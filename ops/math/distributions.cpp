// The ops that draw random numbers.
#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "ir/narrow_floats.h"
#include "ops/math/families.h"
#include "plait/op/random.h"

namespace plait {
namespace {

constexpr const char* kDrawsAtRandom = "it draws at random";

/// The attribute "dtype", or else the type of the input.
DType drawn_type(const ShapeContext& c) {
  return c.attrs().has(attr::dtype) ? c.attrs()[attr::dtype] : c.dtype(0);
}

void draws_shape(ShapeContext& c) {
  const DType dtype = drawn_type(c);
  require(is_float(dtype), "can draw only floats, not {}", dtype);
  c.set_dtype(0, dtype);
  if (c.has_input(0)) return c.set_shape(0, c.shape(0));
  const Ints& shape = c.attrs()[attr::shape];
  product(shape);  // refuses negative and absurd sizes
  c.set_shape(0, to_dims(shape));
}

/// y[i] = draw(i).
template <class F>
void fill_with_draws(Tensor& y, const F& draw) {
  constexpr int64_t kCostOfDraw = 20;
  Tensor draws = Tensor::uninitialized(DType::Float64, y.shape());
  double* next = draws.data<double>();
  parallel_for(y.size(), kCostOfDraw, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) next[i] = draw(i);
  });
  convert(draws, y);
}

void normal_kernel(KernelContext& c) {
  const RandomStream stream(c);
  const double mean = c.attrs()[attr::mean];
  const double scale = c.attrs()[attr::scale];
  fill_with_draws(c.output(), [&](int64_t i) { return mean + scale * stream.normal(i); });
}

double rounded_to(DType dtype, double x) {
  if (dtype == DType::Float32) return static_cast<float>(x);
  return dtype == DType::Float64 ? x : decode_float(encode_float(x, dtype), dtype);
}

// A draw that would round up to `high` goes round to `low`, so that the interval stays half-open.
void uniform_kernel(KernelContext& c) {
  const RandomStream stream(c);
  const DType dtype = c.output().dtype();
  const double low = c.attrs()[attr::low];
  const double high = c.attrs()[attr::high];
  const double excluded = rounded_to(dtype, high);
  fill_with_draws(c.output(), [&](int64_t i) {
    const double draw = low + (high - low) * stream.uniform(i);
    return rounded_to(dtype, draw) == excluded ? low : draw;
  });
}

void bernoulli_shape(ShapeContext& c) {
  c.set_dtype(0, drawn_type(c));
  c.set_shape(0, c.shape(0));
}

void bernoulli_kernel(KernelContext& c) {
  const RandomStream stream(c);
  const Floats probabilities = c.floats(0);
  fill_with_draws(c.output(), [&](int64_t i) { return stream.uniform(i) < probabilities[i]; });
}

void multinomial_shape(ShapeContext& c) {
  const DType dtype = c.attrs()[attr::dtype];
  require(dtype == DType::Int32 || dtype == DType::Int64, "dtype must be int32 or int64, got {}",
          dtype);
  c.set_dtype(0, dtype);
  const int64_t samples = c.attrs()[attr::sample_size];
  require(samples >= 0, "sample_size must not be negative, got {}", samples);
  const Dims& scores = c.shape(0);
  require(scores.size() == 2 && scores[1] != 0,
          "needs scores of shape [batch, classes], with at least one class, got {}", scores);
  c.set_shape(0, {scores[0], samples});
}

void multinomial_kernel(KernelContext& c) {
  const RandomStream stream(c);
  const int64_t classes = c.input(0).dim(1);
  const int64_t samples = c.output().dim(1);
  // Each row of scores becomes its running sums of weights, in which a draw is then looked up.
  Floats sums = c.floats(0);
  for (int64_t row = 0; row < c.input(0).dim(0); ++row) {
    const std::span scores(sums.data() + row * classes, classes);
    const double largest = std::ranges::max(scores);
    double total = 0;
    for (double& score : scores) {
      total += score == largest ? 1 : std::exp(score - largest);
      score = total;
    }
    require(!std::isnan(total) && largest != -HUGE_VAL,
            "row {} of the scores holds NaN, or nothing but -inf", row);
  }
  fill_with_draws(c.output(), [&](int64_t i) {
    const double* row = sums.data() + i / samples * classes;
    const double draw = stream.uniform(i) * row[classes - 1];
    return static_cast<double>(std::upper_bound(row, row + classes - 1, draw) - row);
  });
}

OpDef& define_random(OpRegistry& r, OpHandle name, ShapeRule shape, Kernel kernel) {
  return r.define(name)
      .shape(std::move(shape))
      .kernel(std::move(kernel))
      .no_gradient(kDrawsAtRandom)
      .with(Trait::Random);
}

}  // namespace

void register_distribution_ops(OpRegistry& r) {
  define_random(r, op::RandomNormal, draws_shape, normal_kernel);
  define_random(r, op::RandomNormalLike, draws_shape, normal_kernel).shape_only(0);
  define_random(r, op::RandomUniform, draws_shape, uniform_kernel);
  define_random(r, op::RandomUniformLike, draws_shape, uniform_kernel).shape_only(0);
  define_random(r, op::Bernoulli, bernoulli_shape, bernoulli_kernel);
  define_random(r, op::Multinomial, multinomial_shape, multinomial_kernel);
}

}  // namespace plait
