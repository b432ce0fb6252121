#include "runtime/cpu/convolution/onednn.h"

#include <omp.h>

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/parallel.h"
#include "runtime/cpu/instruction_sets.h"

namespace plait::cpu {
namespace {

using dnnl::memory;

dnnl::engine make_engine() {
  // Enough for neighbouring layers to share their code. More would hold that of past shapes.
  constexpr int kCachedPrimitives = 32;
  dnnl::set_primitive_cache_capacity(kCachedPrimitives);
  const InstructionSet limit = instruction_set_limit();
  if (limit != InstructionSet::Best)
    dnnl::set_max_cpu_isa(limit == InstructionSet::Avx2 ? dnnl::cpu_isa::avx2
                                                        : dnnl::cpu_isa::sse41);
  return {dnnl::engine::kind::cpu, 0};
}

const dnnl::engine& engine() {
  static const dnnl::engine cpu = make_engine();
  return cpu;
}

// oneDNN takes its number of threads from OpenMP's setting, which the host program may rely on.
class OpenMpThreads {
 public:
  OpenMpThreads() : previous_(omp_get_max_threads()) { omp_set_num_threads(thread_limit()); }
  ~OpenMpThreads() { omp_set_num_threads(previous_); }

 private:
  int previous_;
  BriefSpinning spinning_;
};

memory::desc plain(const Shape& shape) {
  return {shape, memory::data_type::f32, strides_of(shape)};
}

memory::desc any_layout(const Shape& shape) {
  return {shape, memory::data_type::f32, memory::format_tag::any};
}

// A primitive, and the reorders between plait's dense tensors and the layouts that it chose. Any
// threads may run it at once.
class Pipeline {
 public:
  Pipeline(const dnnl::primitive_desc& chosen)
      : primitive_(chosen), scratchpad_(chosen.scratchpad_desc()) {
    reserve(scratchpad_);
  }

  /// The tensors are given to run() in the order in which they are added here, the result last.
  void add(int argument, const Shape& shape, const memory::desc& layout, bool is_result) {
    Operand& operand = operands_.emplace_back(argument, plain(shape), layout);
    if (layout == operand.dense) return;
    operand.offset = reserve(layout);
    operand.reorder = dnnl::reorder({engine(), is_result ? layout : operand.dense, engine(),
                                     is_result ? operand.dense : layout});
  }

  void run(std::initializer_list<const float*> tensors, KernelHost& host) const {
    auto* scratch = static_cast<std::byte*>(host.scratch(scratch_bytes_));
    dnnl::stream stream(engine());
    std::unordered_map<int, memory> arguments{
        {DNNL_ARG_SCRATCHPAD, memory(scratchpad_, engine(), scratch)}};
    for (size_t i = 0; i < operands_.size(); ++i) {
      const auto& [argument, plain, layout, reorder, offset] = operands_[i];
      memory dense(plain, engine(), const_cast<float*>(tensors.begin()[i]));
      memory& chosen = arguments[argument];
      chosen = reorder ? memory(layout, engine(), scratch + offset) : dense;
      const bool is_result = i + 1 == operands_.size();
      if (is_result) primitive_.execute(stream, arguments);
      if (reorder) reorder.execute(stream, is_result ? chosen : dense, is_result ? dense : chosen);
    }
    stream.wait();
  }

 private:
  struct Operand {
    int argument;
    memory::desc dense, layout;
    /// If the two differ; `offset` is then the copy's place in scratch memory.
    dnnl::reorder reorder = {};
    size_t offset = 0;
  };

  size_t reserve(const memory::desc& layout) {
    return std::exchange(scratch_bytes_, scratch_bytes_ + (layout.get_size() + 63) / 64 * 64);
  }

  dnnl::primitive primitive_;
  memory::desc scratchpad_;
  std::vector<Operand> operands_;
  size_t scratch_bytes_ = 0;
};

// The problem in oneDNN's terms.
struct Convolution {
  explicit Convolution(const ConvolutionProblem& problem)
      : x(problem.x),
        w(problem.w),
        y(problem.y),
        strides(problem.window.strides),
        pads_begin(problem.window.pads_begin) {
    const Window& window = problem.window;
    const int64_t groups = problem.groups;
    w[0] /= groups;
    if (groups > 1) w.insert(w.begin(), groups);
    for (int axis = 0; axis < window.rank(); ++axis) {
      gaps.push_back(window.dilations[axis] - 1);
      pads_end.push_back(std::max<int64_t>(window.overhang(axis), 0));
    }
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  }

  dnnl::convolution_forward::primitive_desc forward() const {
    return {engine(),      dnnl::prop_kind::forward_training,
            kDirect,       any_layout(x),
            any_layout(w), any_layout(y),
            strides,       gaps,
            pads_begin,    pads_end,
            attributes};
  }

  Pipeline output() const {
    const auto chosen = forward();
    Pipeline pipeline(chosen);
    pipeline.add(DNNL_ARG_SRC, x, chosen.src_desc(), false);
    pipeline.add(DNNL_ARG_WEIGHTS, w, chosen.weights_desc(), false);
    pipeline.add(DNNL_ARG_DST, y, chosen.dst_desc(), true);
    return pipeline;
  }

  Pipeline input_gradient() const {
    const dnnl::convolution_backward_data::primitive_desc chosen(
        engine(), kDirect, any_layout(x), any_layout(w), any_layout(y), strides, gaps, pads_begin,
        pads_end, forward(), attributes);
    Pipeline pipeline(chosen);
    pipeline.add(DNNL_ARG_DIFF_DST, y, chosen.diff_dst_desc(), false);
    pipeline.add(DNNL_ARG_WEIGHTS, w, chosen.weights_desc(), false);
    pipeline.add(DNNL_ARG_DIFF_SRC, x, chosen.diff_src_desc(), true);
    return pipeline;
  }

  Pipeline weight_gradient() const {
    const dnnl::convolution_backward_weights::primitive_desc chosen(
        engine(), kDirect, any_layout(x), any_layout(w), any_layout(y), strides, gaps, pads_begin,
        pads_end, forward(), attributes);
    Pipeline pipeline(chosen);
    pipeline.add(DNNL_ARG_DIFF_DST, y, chosen.diff_dst_desc(), false);
    pipeline.add(DNNL_ARG_SRC, x, chosen.src_desc(), false);
    pipeline.add(DNNL_ARG_DIFF_WEIGHTS, w, chosen.diff_weights_desc(), true);
    return pipeline;
  }

  Pipeline pipeline_for(ConvolutionProblem::Result result) const {
    if (result == ConvolutionProblem::Output) return output();
    return result == ConvolutionProblem::InputGradient ? input_gradient() : weight_gradient();
  }

  static constexpr dnnl::algorithm kDirect = dnnl::algorithm::convolution_direct;
  Shape x, w, y;
  Ints strides, gaps, pads_begin, pads_end;
  dnnl::primitive_attr attributes;
};

bool has_usual_padding(const Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t before = window.pads_begin[axis], after = window.overhang(axis);
    if (before < 0 || after <= -window.strides[axis]) return false;
    if (std::max(before, after) >= window.extent(axis)) return false;
  }
  return true;
}

}  // namespace

void plait_onednn_convolution(const ConvolutionProblem& problem, ConvolutionRun& run) {
  if (!has_usual_padding(problem.window)) return;
  const OpenMpThreads threads;
  try {
    Pipeline pipeline = Convolution(problem).pipeline_for(problem.result);
    run = [pipeline](const float* first, const float* second, float* result, KernelHost& host) {
      const OpenMpThreads threads;
      pipeline.run({first, second, result}, host);
    };
  } catch (const dnnl::error&) {
    run = nullptr;
  }
}

}  // namespace plait::cpu
