// MaxPool and its gradient in channels-last layout, and MaxPool as it is.
#include <bit>
#include <cmath>

#include "builder/scope.h"
#include "ops/nn/window_runs.h"
#include "patterns/fusion/channels_last.h"
#include "runtime/cpu/convolution/window_scatter.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/bytes.h"
#include "runtime/cpu/simd/window_gradients.h"

namespace plait::cpu {
namespace {

void max_pool_shape(ShapeContext& c) {
  const Fact x(DType::Float32, channels_first(c.shape(0)));
  c.set_shape(0, channels_last(shape_by_rule(op::MaxPool, c.attrs(), {x})));
}

const Op& max_pool_op() {
  static const Op op = Op(op::cpu::MaxPool).shape(max_pool_shape);
  return op;
}

void max_pool_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const auto& sweep = state_for_shapes<WindowSweep>(c, [&] {
    return WindowSweep(pool_window(c.attrs(), channels_first(x.shape())), x.dim(0), x.dim(-1));
  });
  if (is_integer(x.dtype())) {
    auto* codes = static_cast<uint8_t*>(c.output().raw());
    return sweep.run(nullptr, [&](const simd::WindowRun& run) {
      simd::max_pool_bytes(run, bytes_of(x), sign_flip(x.dtype()),
                           codes + run.first_pixel * run.channels);
    });
  }
  float* y = c.output().data<float>();
  sweep.run(x.data<float>(), [=](const simd::WindowRun& run) {
    simd::max_pool(run, y + run.first_pixel * run.channels);
  });
}

// A number that is larger for the element that a window should choose: the largest, and of equal
// ones the first; or the last NaN. Its low half tells the offset. Comparing these takes no branch.
uint64_t rank_of(float value, uint32_t offset) {
  if (std::isnan(value)) return uint64_t{UINT32_MAX} << 32 | offset;
  const auto bits = std::bit_cast<int32_t>(value + 0.0f);  // -0 becomes 0
  const uint32_t ordered = bits ^ (bits >> 31 | INT32_MIN);
  return uint64_t{ordered} << 32 | ~offset;
}

// The offset of that element. The rank 0 is that of a window which holds only padding.
int64_t offset_of(uint64_t rank) {
  if (rank == 0) return -1;
  return static_cast<uint32_t>(rank >> 32 == UINT32_MAX ? rank : ~rank);
}

// In ONNX's layout, and perhaps with indices.
void plain_max_pool_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const Window window = pool_window(c.attrs(), x.shape());
  const int64_t inputs = product(window.input), outputs = product(window.output),
                step = window.strides.back();
  if (inputs > INT32_MAX) return run_reference(registry().get(op::MaxPool), c);
  const std::vector<WindowRun> runs = window_runs(window);
  float* y = c.output().data<float>();
  int64_t* indices = c.output_count() > 1 ? c.output(1).data<int64_t>() : nullptr;
  parallel_for(x.dim(0) * x.dim(1), 4 * inputs, [&](int64_t begin, int64_t end) {
    Tensor memory = Tensor::uninitialized(DType::UInt64, {inputs + outputs});
    const std::span ranks(memory.data<uint64_t>(), inputs);
    const std::span best(ranks.data() + inputs, outputs);
    for (int64_t plane = begin; plane < end; ++plane) {
      const float* values = x.data<float>() + plane * inputs;
      for (int64_t i = 0; i < inputs; ++i) ranks[i] = rank_of(values[i], i);
      std::ranges::fill(best, 0);
      for (const WindowRun& run : runs) {
        const uint64_t* from = &ranks[run.input];
        for (uint64_t& to : best.subspan(run.output, run.count)) {
          to = std::max(to, *from);
          from += step;
        }
      }
      for (int64_t i = 0; i < outputs; ++i) {
        const int64_t offset = offset_of(best[i]);
        y[plane * outputs + i] = offset < 0 ? -INFINITY : values[offset];
        if (indices) indices[plane * outputs + i] = offset < 0 ? offset : plane * inputs + offset;
      }
    }
  });
}

Replacement lower_max_pool(Rewriter& b, const NodeRef& node) {
  const Value x = node.input(0);
  if (!(is_ranked_float(x) || is_byte(x)) || !comes_from_channels_last(x)) return std::nullopt;
  if (node.output(1) && b.uses(node.output(1)) > 0) return std::nullopt;
  Results results =
      to_channels_first(b, Scope::of(b).add(max_pool_op(), {to_channels_last(b, x)}, node.attrs()));
  results.resize(node_of(node).outputs.size());
  return results;
}

void max_pool_grad_shape(ShapeContext& c) {
  const Fact dy(DType::Float32, channels_first(c.shape(0)));
  const Fact x(DType::Float32, channels_first(c.shape(1)));
  c.set_shape(0, channels_last(shape_by_rule(op::MaxPoolGrad, c.attrs(), {dy, x})));
}

void max_pool_grad_kernel(KernelContext& c) {
  const Tensor& x = c.input(1);
  const auto& sweep = state_for_shapes<WindowSweep>(c, [&] {
    return WindowSweep(pool_window(c.attrs(), channels_first(x.shape())), x.dim(0), x.dim(-1));
  });
  const float* dy = c.input(0).data<float>();
  float* dx = c.output().data<float>();
  scatter_over_windows(sweep.window(), x.dim(0), x.dim(-1), x.dim(-1), dx, [&](Range pixels) {
    for_each_run(sweep, pixels, x.data<float>(), [&](const simd::WindowRun& run) {
      simd::add_to_largest(run, dy + run.first_pixel * run.channels, dx);
    });
  });
}

Replacement lower_max_pool_grad(Rewriter& b, const NodeRef& node) {
  static const Op op = Op(op::cpu::MaxPoolGrad).shape(max_pool_grad_shape);
  const Value dy = node.input(0), x = node.input(1);
  if (!all_ranked_floats(node) || !comes_from_channels_last(x)) return std::nullopt;
  return to_channels_first(
      b, Scope::of(b).add(op, {to_channels_last(b, dy), to_channels_last(b, x)}, node.attrs()));
}

}  // namespace

void add_pooling(Rules& rules) {
  rules.fusions.push_back({"channels-last", {op::MaxPoolGrad}, lower_max_pool_grad});
  rules.add(op::cpu::MaxPoolGrad, max_pool_grad_kernel);
  rules.fusions.push_back({"channels-last", {op::MaxPool}, lower_max_pool});
  rules.kernels.push_back({op::cpu::MaxPool, always(max_pool_kernel)});
  rules.kernels.push_back({op::MaxPool, always(plain_max_pool_kernel), [](const NodeRef& node) {
                             return all_ranked_floats(node) &&
                                    node.attrs()[attr::storage_order] == 0;
                           }});
}

}  // namespace plait::cpu
