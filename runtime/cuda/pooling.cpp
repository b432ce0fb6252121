// MaxPool and its backward op, AveragePool, and RoiAlign.
#include <bit>

#include "builder/scope.h"
#include "ops/nn/regions.h"
#include "patterns/fusion/channels_last.h"
#include "runtime/cuda/images.h"
#include "runtime/cuda/op_handles.h"

namespace plait::cuda {
namespace {

using kernels::Pool;

// The pooling of x, whose y and indices are still to be set.
Pool pool_of(const KernelContext& c, const Tensor& x, Pool::Kind kind, bool has_channels_last) {
  const Shape shape = has_channels_last ? channels_first(x.shape()) : x.shape();
  return {.kind = kind,
          .x = array_of(x),
          .planes = has_channels_last ? shape[0] : shape[0] * shape[1],
          .channels = has_channels_last ? shape[1] : 1,
          .window = kernel_window(pool_window(c.attrs(), shape))};
}

void max_pool(KernelContext& c, bool has_channels_last) {
  Pool pool = pool_of(c, c.input(0), Pool::Max, has_channels_last);
  pool.y = array_of(c.output());
  if (c.output_count() > 1) {
    pool.indices = c.output(1).data<int64_t>();
    pool.column_major = c.attrs()[attr::storage_order] != 0;
  }
  launch(pool);
}

void average_pool(KernelContext& c, bool has_channels_last) {
  const Pool::Kind kind =
      c.attrs()[attr::count_include_pad] ? Pool::AverageWithPads : Pool::Average;
  Pool pool = pool_of(c, c.input(0), kind, has_channels_last);
  pool.y = array_of(c.output());
  launch(pool);
}

// (dy, x) -> dx
void max_pool_grad(KernelContext& c, bool has_channels_last) {
  const Tensor &dy = c.input(0), &x = c.input(1);
  Pool pool = pool_of(c, x, Pool::Max, has_channels_last);
  pool.y = array_of(temporary(x.dtype(), dy.shape()));
  pool.indices = temporary(DType::Int64, dy.shape()).data<int64_t>();
  launch(pool);
  launch(kernels::Unpool{array_of(dy), pool.indices, array_of(c.output()), pool.planes,
                         pool.channels, pool.window});
}

Replacement pool_channels_last(Rewriter& b, const NodeRef& node) {
  static const Op max = channels_last_op(op::cuda::MaxPool, op::MaxPool);
  static const Op average = channels_last_op(op::cuda::AveragePool, op::AveragePool);
  static const Op gradient = channels_last_op(op::cuda::MaxPoolGrad, op::MaxPoolGrad);
  std::vector<Value> inputs = node.inputs();
  if (node.output_count() > 1 || !comes_from_channels_last(inputs.back())) return std::nullopt;
  for (Value& input : inputs) input = to_channels_last(b, input);
  const Op& op = node.is(op::MaxPool) ? max : node.is(op::AveragePool) ? average : gradient;
  return to_channels_first(b, Scope::of(b).add(op, inputs, node.attrs()));
}

std::string describe_region(const kernels::Fault& fault) {
  if (fault.values[0])
    return message("a region spans {} cells", std::bit_cast<double>(fault.values[1]));
  return message("batch index {} is outside [0, {})", fault.values[1], fault.values[2]);
}

void roi_align_kernel(KernelContext& c) {
  const AlignSettings settings(c.attrs());
  const Tensor& x = c.input(0);
  launch(kernels::AlignRegions{.x = array_of(x),
                               .corners = array_of(c.input(1)),
                               .samples = array_of(c.input(2)),
                               .y = array_of(c.output()),
                               .regions = c.output().dim(0),
                               .batch = x.dim(0),
                               .channels = x.dim(1),
                               .sizes = {x.dim(2), x.dim(3)},
                               .bins = {settings.bins[0], settings.bins[1]},
                               .samples_per_bin = settings.samples,
                               .most_samples = AlignSettings::kMostSamples,
                               .scale = settings.scale,
                               .takes_max = settings.takes_max,
                               .half_pixel = settings.half_pixel,
                               .site = Queue::current()->fault_site(describe_region)});
}

}  // namespace

void add_pooling(Rules& rules) {
  const auto add = [&](std::string op, std::string channels_last, auto kernel) {
    rules.fusions.push_back({"channels-last", {op}, pool_channels_last});
    rules.add(std::move(op), [kernel](KernelContext& c) { kernel(c, false); });
    rules.add(std::move(channels_last), [kernel](KernelContext& c) { kernel(c, true); });
  };
  add(op::MaxPool, op::cuda::MaxPool, max_pool);
  add(op::AveragePool, op::cuda::AveragePool, average_pool);
  add(op::MaxPoolGrad, op::cuda::MaxPoolGrad, max_pool_grad);
  rules.add(op::RoiAlign, roi_align_kernel);
}

}  // namespace plait::cuda
