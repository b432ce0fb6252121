#include "runtime/cuda/dnn_graph.h"

#include <cudnn_frontend.h>

#include <bit>
#include <map>
#include <mutex>

#include "ir/axes.h"
#include "ir/convert.h"
#include "runtime/cuda/dnn.h"

namespace plait::cuda {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;

bool is_given(const DnnOperand& operand) {
  return operand.tensor.kind() == Kind::Tensor;
}

fe::DataType_t data_type(DType dtype) {
  if (dtype == DType::Float16) return fe::DataType_t::HALF;
  if (dtype == DType::Float64) return fe::DataType_t::DOUBLE;
  return dtype == DType::BFloat16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::FLOAT;
}

// An operand's uid is one more than its position.
class Plan final : public DnnGraph {
 public:
  explicit Plan(DType dtype) {
    graph.set_io_data_type(data_type(dtype))
        .set_intermediate_data_type(data_type(widened(dtype)))
        .set_compute_data_type(data_type(widened(dtype)));
  }

  Node input(const Operands& operands, int i) {
    fe::graph::Tensor_attributes attributes;
    describe(attributes, operands, i);
    return graph.tensor(attributes);
  }

  static void output(const Node& node, const Operands& operands, int i) {
    describe(node->set_output(true), operands, i);
  }

  bool build(const std::vector<fe::NumericalNote_t>& unwanted, int64_t most_workspace) {
    return graph.validate().is_good() && graph.build_operation_graph(cudnn()).is_good() &&
           graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}).is_good() &&
           graph.deselect_numeric_notes(unwanted)
               .deselect_workspace_greater_than(most_workspace)
               .check_support()
               .is_good() &&
           graph.build_plans().is_good();
  }

  void run(const Operands& operands) const override {
    std::unordered_map<int64_t, void*> addresses;
    for (int i = 0; i < std::ssize(operands); ++i) {
      if (is_given(operands[i])) addresses[i + 1] = address(operands[i].tensor, 0);
    }
    void* workspace = Queue::current()->scratch(graph.get_workspace_size());
    fe::error_t status = graph.execute(cudnn(), addresses, workspace);
    if (!status.is_good()) fail("a graph of cuDNN failed: {}", status.get_message());
  }

  fe::graph::Graph graph;

 private:
  static void describe(fe::graph::Tensor_attributes& node, const Operands& operands, int i) {
    const auto& [tensor, order] = operands[i];
    node.set_uid(i + 1)
        .set_data_type(data_type(tensor.dtype()))
        .set_dim(permuted(tensor.shape(), order))
        .set_stride(permuted(strides_of(tensor.shape()), order));
  }
};

// `key` has all that `define` depends on, but for the operands.
DnnGraph::Shared shared_plan(Ints key, const DnnGraph::Operands& operands,
                             const std::function<bool(Plan&)>& define) {
  for (const auto& [tensor, order] : operands) {
    key.push_back(tensor.kind() == Kind::Tensor ? static_cast<int64_t>(tensor.dtype()) : -1);
    for (const Ints& list : {tensor.shape(), order})
      key.insert(key.end(), list.begin(), list.end());
  }
  static std::mutex mutex;
  static std::map<Ints, std::weak_ptr<const DnnGraph>> plans;
  const std::lock_guard lock(mutex);
  if (DnnGraph::Shared known = plans[key].lock()) return known;
  std::erase_if(plans, [](const auto& entry) { return entry.second.expired(); });
  const auto plan = std::make_shared<Plan>(operands[0].tensor.dtype());
  if (!define(*plan)) return nullptr;
  plans[key] = plan;
  return plan;
}

void define_convolution(Plan& plan, kernels::Unknown unknown, const DnnGraph::Operands& operands,
                        const Window& window, bool relu) {
  enum { X, W, Bias, Residual, Y };
  const auto input = [&](int i) { return plan.input(operands, i); };
  const auto with_window = [&](auto attributes) {
    const auto for_each_axis = [&](Ints list, int64_t filler) {
      list.resize(operands[X].order.size() - 2, filler);
      return list;
    };
    return attributes.set_padding(for_each_axis(window.pads_begin, 0))
        .set_stride(for_each_axis(window.strides, 1))
        .set_dilation(for_each_axis(window.dilations, 1));
  };
  if (unknown == kernels::Unknown::X) {
    const auto attributes = with_window(fe::graph::Conv_dgrad_attributes());
    return Plan::output(plan.graph.conv_dgrad(input(Y), input(W), attributes), operands, X);
  }
  if (unknown == kernels::Unknown::W) {
    const auto attributes = with_window(fe::graph::Conv_wgrad_attributes());
    return Plan::output(plan.graph.conv_wgrad(input(Y), input(X), attributes), operands, W);
  }
  const auto pointwise = [](fe::PointwiseMode_t mode) {
    return fe::graph::Pointwise_attributes().set_mode(mode);
  };
  Node y =
      plan.graph.conv_fprop(input(X), input(W), with_window(fe::graph::Conv_fprop_attributes()));
  // The order of cuDNN's precompiled kernels.
  for (const int addend : {Residual, Bias}) {
    if (is_given(operands[addend]))
      y = plan.graph.pointwise(y, input(addend), pointwise(fe::PointwiseMode_t::ADD));
  }
  if (relu) y = plan.graph.pointwise(y, pointwise(fe::PointwiseMode_t::RELU_FWD));
  Plan::output(y, operands, Y);
}

}  // namespace

DnnGraph::Shared DnnGraph::convolution(kernels::Unknown unknown, const Operands& operands,
                                       const Window& window, ConvolutionOptions options) {
  using enum fe::NumericalNote_t;
  constexpr int64_t kMostWorkspace = int64_t{1} << 30;
  // The transforms lose several digits, and spread a NaN to its neighbours.
  std::vector unwanted = {WINOGRAD, FFT, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION};
  if (operands[0].tensor.dtype() == DType::Float32 && !options.tf32)
    unwanted.push_back(TENSOR_CORE);
  Ints key = {static_cast<int64_t>(unknown), options.tf32, options.relu};
  for (const Ints* list : {&window.pads_begin, &window.strides, &window.dilations})
    key.insert(key.end(), list->begin(), list->end());
  const auto define = [&](Plan& plan) {
    define_convolution(plan, unknown, operands, window, options.relu);
    return plan.build(unwanted, kMostWorkspace);
  };
  unwanted.push_back(NONDETERMINISTIC);
  if (Shared deterministic = shared_plan(key, operands, define)) return deterministic;
  unwanted.pop_back();
  return shared_plan(key, operands, define);
}

DnnGraph::Shared DnnGraph::attention(const Operands& operands, double scale, bool is_causal) {
  enum { Q, K, V, Bias, Y, Statistics, Dy, Dq };
  return shared_plan({std::bit_cast<int64_t>(scale), is_causal}, operands, [&](Plan& plan) {
    const auto input = [&](int i) { return plan.input(operands, i); };
    const auto with_masks = [&](auto attributes) {
      attributes.set_attn_scale(static_cast<float>(scale)).set_causal_mask(is_causal);
      if (is_given(operands[Bias])) attributes.set_bias(input(Bias));
      return attributes;
    };
    if (std::ssize(operands) <= Dy) {
      const auto [y, statistics] =
          plan.graph.sdpa(input(Q), input(K), input(V),
                          with_masks(fe::graph::SDPA_attributes().set_generate_stats(true)));
      Plan::output(y, operands, Y);
      Plan::output(statistics, operands, Statistics);
    } else {
      const auto gradients = plan.graph.sdpa_backward(
          input(Q), input(K), input(V), input(Y), input(Dy), input(Statistics),
          with_masks(fe::graph::SDPA_backward_attributes()));
      for (const int i : {Q, K, V}) Plan::output(gradients[i], operands, Dq + i);
    }
    return plan.build({}, INT64_MAX);
  });
}

}  // namespace plait::cuda
