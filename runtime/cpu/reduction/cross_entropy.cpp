// cpu.CrossEntropyGrad: the gradient of LogSoftmax where only one element of each row was picked,
// without making the zeros around those.
#include "base/parallel.h"
#include "builder/scope.h"
#include "patterns/matching.h"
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

// LogSoftmaxGrad(ScatterElements(zeros, labels, slopes), y), both along the last axis.
Replacement fuse_gradient(Rewriter& b, const NodeRef& node) {
  const std::optional<NodeRef> scatter = b.sole_producer(node.input(0), op::ScatterElements);
  if (!scatter || !all_ranked_floats(node) || uniform_value(scatter->input(0)) != 0)
    return std::nullopt;
  const Value y = node.input(1), labels = scatter->input(1);
  const auto is_along_last_axis = [&](const NodeRef& each) {
    return normalize_axis(each.attrs()[attr::axis], y.rank()) == y.rank() - 1;
  };
  if (!is_along_last_axis(node) || !is_along_last_axis(*scatter)) return std::nullopt;
  Dims picked = y.shape();
  picked.back() = 1;
  if (scatter->attrs()[attr::reduction] != "add" || labels.shape() != picked) return std::nullopt;
  return Scope::of(b).add(gradient_op(), {y, as_type(b, labels, DType::Int64), scatter->input(2)});
}

}  // namespace

void add_cross_entropy(Rules& rules) {
  rules.fusions.push_back({"fuse-cross-entropy", {op::LogSoftmaxGrad}, fuse_gradient});
}

}  // namespace plait::cpu
