// The ops that draw random numbers, and the keyed forms that a Trainer gives them.
#include "ops/math/seed.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

using kernels::Draw;

std::string describe_row(const kernels::Fault& fault) {
  return message("row {} of the scores holds NaN, or nothing but -inf", fault.values[0]);
}

void sum_weights(const Tensor& scores, Draw& draw) {
  Tensor sums = temporary(DType::Float64, scores.shape());
  launch(kernels::SumWeights{array_of(scores), scores.dim(0), scores.dim(1), sums.data<double>(),
                             Queue::current()->fault_site(describe_row)});
  draw.given = array_of(sums);
  draw.classes = scores.dim(1);
  draw.samples = draw.count / scores.dim(0);
}

// A key comes in front of the other inputs.
Kernel draw_kernel(Draw::Kind kind, bool is_keyed) {
  return [=](KernelContext& c) {
    Draw draw{.kind = kind, .seed = seed_of(c.attrs()), .y = array_of(c.output())};
    draw.count = c.output().size();
    if (is_keyed) {
      draw.key = c.input(0).data<int64_t>();
    } else {
      draw.run = host_of(c).next_draw();
    }
    const int given = is_keyed ? 1 : 0;
    if (kind == Draw::Bernoulli) {
      draw.given = array_of(c.input(given));
    } else if (kind == Draw::Multinomial) {
      sum_weights(c.input(given), draw);
    } else {
      draw.first = c.attrs().real(kind == Draw::Uniform ? "low" : "mean");
      draw.second = c.attrs().real(kind == Draw::Uniform ? "high" : "scale");
    }
    launch(draw);
  };
}

}  // namespace

void add_random(Rules& rules) {
  constexpr std::pair<OpHandle, Draw::Kind> kOps[] = {
      {op::RandomUniform, Draw::Uniform}, {op::RandomUniformLike, Draw::Uniform},
      {op::RandomNormal, Draw::Normal},   {op::RandomNormalLike, Draw::Normal},
      {op::Bernoulli, Draw::Bernoulli},   {op::Multinomial, Draw::Multinomial}};
  for (const auto& [name, kind] : kOps) {
    // Without a key, the host counts the runs.
    rules.add(name, draw_kernel(kind, false)).unrecordable();
    rules.add("Keyed" + std::string(name), draw_kernel(kind, true));
  }
}

}  // namespace plait::cuda
