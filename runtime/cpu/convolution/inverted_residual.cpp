// cpu.InvertedResidual: a 1x1 convolution that widens an image, a depthwise one, and a 1x1 one that
// narrows it again. They go down the image a row at a time, so the wide rows never leave the cache.
#include <algorithm>

#include "builder/scope.h"
#include "patterns/fusion/channels_last.h"
#include "patterns/fusion/epilogue.h"
#include "runtime/cpu/convolution/depthwise.h"
#include "runtime/cpu/convolution/window_sweep.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/operands.h"
#include "runtime/cpu/product/product.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

/// The first four inputs are x, and the weights and the epilogue of the narrowing convolution.
enum Input { WideningWeights = Residual + 1, WideningBias, DepthwiseWeights, DepthwiseBias };

// Whether to go by rows: a thread's share of the wide image must overflow its cache, and have so
// many rows that those which two threads both widen hardly count.
bool pays(int64_t rows, int64_t width, int64_t channels, int threads) {
  constexpr int64_t kFewestRows = 12, kFewestColumns = 16, kCachedFloats = 64 << 10;
  return rows >= kFewestRows * threads && width >= kFewestColumns &&
         static_cast<double>(rows) * width * channels >= kCachedFloats * threads;
}

void block_shape(ShapeContext& c) {
  Dims shape = channels_first(c.shape(Left));
  require(may_equal(shape[1], c.shape(WideningWeights)[1]),
          "x has {} channels, but the weights are {}", shape[1], c.shape(WideningWeights));
  shape[1] = c.shape(WideningWeights)[0];
  const Fact wide(DType::Float32, shape), filters(DType::Float32, c.shape(DepthwiseWeights));
  shape = shape_by_rule(op::Conv, c.attrs(), {wide, filters});
  shape[1] = c.shape(Right)[0];
  finish_product_shape(c, channels_last(std::move(shape)));
}

const Op& block_op() {
  static const Op op = Op(op::cpu::InvertedResidual).shape(block_shape);
  return op;
}

// A 1x1 convolution.
struct Pointwise {
  Pointwise(const Tensor& w, DType precision)
      : inputs(w.dim(1)),
        outputs(w.dim(0)),
        weights({.values = {w.raw(), 1, inputs, w.dtype()},
                 .depth = inputs,
                 .columns = outputs,
                 .precision = precision}) {}

  void run(const float* x, int64_t pixels, const Epilogue& epilogue) const {
    multiply({.m = pixels,
              .n = outputs,
              .k = inputs,
              .a = {x, inputs, 1},
              .packed_b = weights,
              .epilogue = epilogue});
  }

  int64_t inputs, outputs;
  PackedWeights weights;
};

class InvertedResidualKernel {
 public:
  InvertedResidualKernel(const NodeRef& node, std::vector<bool>& absorbed)
      : widening_(*known_value(node.input(WideningWeights)), precision_of(node)),
        depthwise_(*known_value(node.input(DepthwiseWeights))),
        narrowing_(*known_value(node.input(Right)), precision_of(node)),
        after_widening_(activation_of(node.attrs(), attr::widening_function)),
        after_depthwise_(activation_of(node.attrs(), attr::depthwise_function)),
        after_narrowing_(activation_of(node.attrs())),
        channels_(widening_.outputs) {
    absorbed[WideningWeights] = absorbed[DepthwiseWeights] = absorbed[Right] = true;
  }

  void operator()(KernelContext& c) const {
    const Tensor& x = c.input(Left);
    const auto& sweep = state_for_shapes<WindowSweep>(c, [&] {
      const Shape wide{x.dim(0), channels_, x.dim(1), x.dim(2)};
      return WindowSweep(conv_window(c.attrs(), wide, c.input(DepthwiseWeights).shape()), x.dim(0),
                         channels_);
    });
    const int threads = thread_limit();
    if (!pays(x.dim(0) * x.dim(1), x.dim(2), channels_, threads)) return run_whole(c, sweep);
    const int64_t lines = x.dim(0) * c.output().dim(1);
    parallel_tasks(threads, [&](int task) {
      run_by_rows(c, sweep, {lines * task / threads, lines * (task + 1) / threads});
    });
  }

 private:
  void widen(const KernelContext& c, int64_t first, int64_t pixels, float* wide) const {
    widening_.run(c.input(Left).data<float>() + first * widening_.inputs, pixels,
                  {.y = wide,
                   .stride = channels_,
                   .bias = floats_or_null(c, WideningBias),
                   .activation = after_widening_});
  }

  auto filter_into(const KernelContext& c, float* filtered) const {
    const Epilogue epilogue{.y = filtered,
                            .stride = channels_,
                            .bias = floats_or_null(c, DepthwiseBias),
                            .activation = after_depthwise_};
    return [this, epilogue](const simd::WindowRun& run) { depthwise_.apply(run, epilogue); };
  }

  void narrow(const KernelContext& c, const float* filtered, int64_t first, int64_t pixels) const {
    const Epilogue epilogue{.y = c.output().raw(),
                            .stride = narrowing_.outputs,
                            .bias = floats_or_null(c, Bias),
                            .residual = floats_or_null(c, Residual),
                            .activation = after_narrowing_};
    narrowing_.run(filtered, pixels, epilogue.from(first, 0));
  }

  void run_whole(const KernelContext& c, const WindowSweep& sweep) const {
    const int64_t pixels = c.input(Left).size() / widening_.inputs;
    const int64_t output_pixels = c.output().size() / narrowing_.outputs;
    auto* wide = static_cast<float*>(
        c.scratch(product(Shape{pixels + output_pixels, channels_, sizeof(float)})));
    float* filtered = wide + pixels * channels_;
    widen(c, 0, pixels, wide);
    sweep.run(wide, filter_into(c, filtered));
    narrow(c, filtered, 0, output_pixels);
  }

  // Rows are counted through all images. The wide ones lie in a ring as high as the window.
  void run_by_rows(const KernelContext& c, const WindowSweep& sweep, Range lines) const {
    const Window& w = sweep.window();
    const int64_t height = w.input[0], width = w.input[1],
                  ring_rows = std::min(w.extent(0), height);
    static thread_local ThreadMemory memory;
    float* ring = memory.floats((ring_rows * width + w.output[1]) * channels_);
    float* filtered = ring + ring_rows * width * channels_;
    const auto filter = filter_into(c, filtered);
    int64_t next_row = 0;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t image_start = line / w.output[0] * height;
      const int64_t top = line % w.output[0] * w.strides[0] - w.pads_begin[0];
      next_row = std::max(next_row, image_start + std::clamp<int64_t>(top, 0, height));
      for (; next_row < image_start + std::min(top + w.extent(0), height); ++next_row)
        widen(c, next_row * width, width, ring + next_row % ring_rows * width * channels_);
      sweep.run_line(line, {0, w.output[1]}, ring, ring_rows, 0, filter);
      narrow(c, filtered, line * w.output[1], w.output[1]);
    }
  }

  Pointwise widening_;
  DepthwiseFilters depthwise_;
  Pointwise narrowing_;
  simd::MapFunction after_widening_, after_depthwise_, after_narrowing_;
  int64_t channels_;
};

bool is_pointwise(const NodeRef& conv) {
  const Shape& w = known_value(conv.input(Right))->shape();
  const Attributes& attrs = conv.attrs();
  return w.size() == 4 && w[2] == 1 && w[3] == 1 && attrs[attr::group] == 1 &&
         attrs.ints_or(attr::strides, {1, 1}) == Ints{1, 1} &&
         attrs.ints_or(attr::pads, Ints(4)) == Ints(4);
}

Replacement fuse_block(Rewriter& b, const NodeRef& narrowing) {
  const auto source_of = [&](const NodeRef& conv) {
    const std::optional<NodeRef> source = b.sole_producer(conv.input(Left), op::cpu::Conv);
    return source && !source->input(Residual) && is_ranked_float(source->input(Left))
               ? source
               : std::nullopt;
  };
  const std::optional<NodeRef> depthwise = source_of(narrowing);
  const std::optional<NodeRef> widening = depthwise ? source_of(*depthwise) : std::nullopt;
  if (!widening || !is_pointwise(narrowing) || !is_pointwise(*widening)) return std::nullopt;
  if (!DepthwiseFilters::suit(*known_value(depthwise->input(Right)),
                              depthwise->attrs()[attr::group]))
    return std::nullopt;
  const Dims wide = widening->output().shape();
  if (wide[1].is_constant() && wide[2].is_constant() &&
      !pays(wide[1].value(), wide[2].value(), wide[3].value(), 1))
    return std::nullopt;

  Attributes attrs;
  for (const auto& [name, value] : depthwise->attrs()) {
    if (std::ranges::count(registry().get(op::Conv).signature.attributes, name,
                           &AttributeSpec::name))
      attrs.set(name, value);
  }
  const auto take_function = [&](const NodeRef& conv, AttributeName name) {
    if (conv.attrs().has(attr::function)) attrs.set(name, conv.attrs()[attr::function_floats]);
  };
  take_function(*widening, attr::widening_function);
  take_function(*depthwise, attr::depthwise_function);
  take_function(narrowing, attr::function);
  return Scope::of(b).add(block_op(),
                          {widening->input(Left), narrowing.input(Right), narrowing.input(Bias),
                           narrowing.input(Residual), widening->input(Right), widening->input(Bias),
                           depthwise->input(Right), depthwise->input(Bias)},
                          attrs);
}

}  // namespace

void add_inverted_residual(Rules& rules) {
  rules.closing.push_back({"fuse-inverted-residual", {op::cpu::Conv}, fuse_block});
  rules.kernels.push_back(
      {op::cpu::InvertedResidual, [](const NodeRef& node, std::vector<bool>& absorbed) -> Kernel {
         return InvertedResidualKernel(node, absorbed);
       }});
}

}  // namespace plait::cpu
