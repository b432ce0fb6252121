// The convolutions that stay in ONNX's layout: those whose weights change, as in training, their
// two gradients, and transposed convolution.
#include <algorithm>
#include <list>

#include "base/memory.h"
#include "base/parallel.h"
#include "builder/scope.h"
#include "runtime/cpu/convolution/onednn.h"
#include "runtime/cpu/convolution/unfolded_convolution.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/rows.h"

namespace plait::cpu {
namespace {

ConvolutionProblem problem_of(const Op& op, const KernelContext& c) {
  const Shape &first = c.input(0).shape(), &second = c.input(1).shape(),
              &result = c.output().shape();
  const Attributes& attrs = c.attrs();
  const int64_t groups = attrs[attr::group];
  using enum ConvolutionProblem::Result;
  if (op.is(op::Conv))
    return {Output, conv_window(attrs, first, second), first, second, result, groups};
  if (op.is(op::ConvWeightGrad))
    return {WeightGradient, conv_window(attrs, second, result), second, result, first, groups};
  const Window window = op.is(op::ConvTranspose) ? transposed_window(attrs, first, second)
                                                 : conv_window(attrs, result, second);
  return {InputGradient, window, result, second, first, groups};
}

// Empty if it is left to the reference kernel.
ConvolutionRun choose_method(const Op& op, const KernelContext& c) {
  if (c.input(0).size() == 0 || c.input(1).size() == 0) return nullptr;
  const ConvolutionProblem problem = problem_of(op, c);
  if (!UnfoldedConvolution::suits(problem.w, problem.y, problem.groups))
    return onednn_convolution(problem);
  // In the order of ConvolutionProblem::Result.
  constexpr decltype(&UnfoldedConvolution::output) kMethods[] = {
      &UnfoldedConvolution::output, &UnfoldedConvolution::input_gradient,
      &UnfoldedConvolution::weight_gradient};
  // Its table grows with the image, so it is made for each run and not kept for each shape.
  return [problem, method = kMethods[problem.result]](const float* first, const float* second,
                                                      float* result, KernelHost& host) {
    const UnfoldedConvolution unfolded(problem.window, problem.x, problem.w);
    (unfolded.*method)(first, second, result, host);
  };
}

// One node's methods for the shapes that it has met last. oneDNN compiles code for each shape, and
// that takes too much memory to be kept with every binding.
class RecentMethods {
 public:
  std::shared_ptr<const ConvolutionRun> find(const Op& op, const KernelContext& c) {
    const std::lock_guard lock(mutex_);
    const Key key{c.input(0).shape(), c.input(1).shape(), c.output().shape(), thread_limit()};
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
      return found->method;
    }
    // Under a limit, the code of other shapes would take the room of tensors.
    if (entries_.size() == (MemoryBudget::current() ? 1 : kKeptShapes)) entries_.pop_back();
    return entries_.emplace_front(key, std::make_shared<ConvolutionRun>(choose_method(op, c)))
        .method;
  }

 private:
  static constexpr size_t kKeptShapes = 8;
  using Key = std::tuple<Shape, Shape, Shape, int>;
  struct Entry {
    Key key;
    std::shared_ptr<const ConvolutionRun> method;
  };

  Mutex mutex_;
  /// The most recently used comes first.
  std::list<Entry> entries_;
};

void add_channel_bias(const Tensor& bias, Tensor& y) {
  const int64_t planes = y.dim(0) * y.dim(1), size = y.size() / planes;
  parallel_for(planes, size, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      float* data = y.data<float>() + plane * size;
      simd::normalize(data, -bias.data<float>()[plane % bias.size()], 1, nullptr, nullptr, data,
                      size);
    }
  });
}

Kernel convolution_kernel(const NodeRef& node, std::vector<bool>&) {
  const bool has_bias = node.input(2) && !op_of(node).reads_only_shape_of(2);
  return
      [&op = op_of(node), has_bias, recent = std::make_shared<RecentMethods>()](KernelContext& c) {
        const std::shared_ptr<const ConvolutionRun> method = recent->find(op, c);
        if (!*method) return run_reference(op, c);
        (*method)(c.input(0).data<float>(), c.input(1).data<float>(), c.output().data<float>(),
                  host_of(c));
        if (has_bias) add_channel_bias(c.input(2), c.output());
      };
}

}  // namespace

void add_plain_convolution(Rules& rules) {
  for (const OpHandle op : {op::Conv, op::ConvTranspose, op::ConvInputGrad, op::ConvWeightGrad}) {
    rules.kernels.push_back({op, convolution_kernel, all_ranked_floats});
  }
}

}  // namespace plait::cpu
