// cpu.CrossEntropyGrad: the gradient of LogSoftmax where only one element of each row was picked,
// without making the zeros around those.
#include "patterns/fusion/cross_entropy.h"
#include "base/parallel.h"
#include "builder/scope.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/map.h"
#include "runtime/cpu/simd/rows.h"

namespace plait::cpu {
namespace {

enum Input { LogProbabilities, Labels, Slopes };

void gradient_shape(ShapeContext& c) {
  Dims picked = c.shape(LogProbabilities);
  picked.back() = 1;
  require(may_equal(c.shape(Labels), picked) && may_equal(c.shape(Slopes), picked),
          "the labels need shape {}, got {}", picked, c.shape(Labels));
  same_shape(c);
}

// dx = slope * (one_hot(label) - exp(y)).
void gradient_kernel(KernelContext& c) {
  const float *y = c.input(LogProbabilities).data<float>(), *slopes = c.input(Slopes).data<float>();
  const int64_t* labels = c.input(Labels).data<int64_t>();
  const int64_t classes = c.output().dim(-1);
  parallel_for(c.input(Labels).size(), 2 * classes + 32, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t label = labels[row];
      require(-classes <= label && label < classes, "the label {} is outside the {} classes", label,
              classes);
      float* dx = c.output().data<float>() + row * classes;
      const simd::MapOperand logarithms{y + row * classes};
      simd::map({simd::MapOp::Exp}, &logarithms, dx, classes);
      simd::normalize(dx, 0, -slopes[row], nullptr, nullptr, dx, classes);
      dx[label < 0 ? label + classes : label] += slopes[row];
    }
  });
}

const Op& gradient_op() {
  static const Op op = Op(op::cpu::CrossEntropyGrad)
                           .shape(gradient_shape)
                           .kernel(gradient_kernel)
                           .with(Trait::UpdatesFirstInput);
  return op;
}

Value add_cross_entropy_gradient(Builder& b, const Value& y, const Value& labels,
                                 const Value& slopes) {
  return Scope::of(b).add(gradient_op(), {y, as_type(b, labels, DType::Int64), slopes});
}

}  // namespace

void add_cross_entropy(Rules& rules) {
  rules.fusions.push_back(cross_entropy_fusion(add_cross_entropy_gradient));
}

}  // namespace plait::cpu
