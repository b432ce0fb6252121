// The part of cuDNN's front end that plait uses, under NVIDIA's names. The real module is compiled
// against the real header, which checks the types; cudnn_graphs.cpp gives the calls their meaning.
#pragma once

#include <cudnn.h>

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace cudnn_frontend {

enum class DataType_t { NOT_SET, FLOAT, DOUBLE, HALF, BFLOAT16 };
enum class PointwiseMode_t { ADD, RELU_FWD };
enum class HeurMode_t { A, FALLBACK };
enum class NumericalNote_t {
  TENSOR_CORE,
  DOWN_CONVERT_INPUTS,
  REDUCED_PRECISION_REDUCTION,
  NONDETERMINISTIC,
  WINOGRAD,
  FFT
};

struct error_t {
  std::string message;
  bool is_good() const { return message.empty(); }
  std::string get_message() const { return message; }
};

namespace graph {

#define CUDNN_PROPERTY(Type, name) \
  Type name{};                     \
  auto& set_##name(Type value) {   \
    name = std::move(value);       \
    return *this;                  \
  }

using Sizes = std::vector<int64_t>;

struct Tensor_attributes {
  CUDNN_PROPERTY(int64_t, uid)
  CUDNN_PROPERTY(DataType_t, data_type)
  CUDNN_PROPERTY(Sizes, dim)
  CUDNN_PROPERTY(Sizes, stride)
  CUDNN_PROPERTY(bool, output)
};
using Node = std::shared_ptr<Tensor_attributes>;

struct Conv_fprop_attributes {
  CUDNN_PROPERTY(Sizes, padding)
  CUDNN_PROPERTY(Sizes, stride)
  CUDNN_PROPERTY(Sizes, dilation)
};
using Conv_dgrad_attributes = Conv_fprop_attributes;
using Conv_wgrad_attributes = Conv_fprop_attributes;

struct Pointwise_attributes {
  CUDNN_PROPERTY(PointwiseMode_t, mode)
};

struct SDPA_attributes {
  CUDNN_PROPERTY(float, attn_scale)
  CUDNN_PROPERTY(bool, causal_mask)
  CUDNN_PROPERTY(Node, bias)
  CUDNN_PROPERTY(bool, generate_stats)
};
using SDPA_backward_attributes = SDPA_attributes;

class Graph {
 public:
  /// The values of the tensors during a run.
  struct Values;

  CUDNN_PROPERTY(DataType_t, io_data_type)
  CUDNN_PROPERTY(DataType_t, intermediate_data_type)
  CUDNN_PROPERTY(DataType_t, compute_data_type)

  Node tensor(const Tensor_attributes& attributes);
  Node conv_fprop(const Node& x, const Node& w, const Conv_fprop_attributes& attributes);
  Node conv_dgrad(const Node& dy, const Node& w, const Conv_dgrad_attributes& attributes);
  Node conv_wgrad(const Node& dy, const Node& x, const Conv_wgrad_attributes& attributes);
  Node pointwise(const Node& x, const Pointwise_attributes& attributes);
  Node pointwise(const Node& x, const Node& addend, const Pointwise_attributes& attributes);
  std::array<Node, 2> sdpa(const Node& q, const Node& k, const Node& v,
                           const SDPA_attributes& masks);
  std::array<Node, 3> sdpa_backward(const Node& q, const Node& k, const Node& v, const Node& y,
                                    const Node& dy, const Node& stats,
                                    const SDPA_attributes& masks);

  error_t validate() const;
  error_t build_operation_graph(cudnnHandle_t handle) const;
  error_t create_execution_plans(const std::vector<HeurMode_t>&) const { return validate(); }
  Graph& deselect_numeric_notes(const std::vector<NumericalNote_t>& notes);
  Graph& deselect_workspace_greater_than(int64_t) { return *this; }
  error_t check_support() const;
  error_t build_plans() const { return validate(); }
  int64_t get_workspace_size() const { return 1024; }
  error_t execute(cudnnHandle_t handle, const std::unordered_map<int64_t, void*>& addresses,
                  void* workspace) const;

 private:
  void refuse_unless(bool condition, const char* reason);
  /// Computes `result`, which is one of the three.
  Node convolve(const Node& x, const Node& w, const Node& y, const Node& result,
                const Conv_fprop_attributes& window);
  void check_attention(const Node& q, const Node& k, const Node& v, const Node& bias);

  std::vector<Node> tensors_;
  std::vector<std::function<void(Values&)>> steps_;
  std::string refusal_;
  /// Whether element-wise ops may follow.
  bool has_fusions_ = true;
  /// The shapes of gradients are set after their ops, so these wait for validate().
  std::vector<std::function<bool()>> shape_checks_;
  bool uses_tensor_cores_ = true;
  bool must_be_deterministic_ = false;
  /// A few geometries stand for those for which cuDNN has no such engine.
  bool has_engine_ = true, has_deterministic_engine_ = true;
};

#undef CUDNN_PROPERTY

}  // namespace graph
}  // namespace cudnn_frontend
