// The ops of cuDNN's graph API. Every tensor has four axes.
#include <cudnn_frontend.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "cudnn_objects.h"
#include "streams.h"

namespace cudnn_frontend::graph {
namespace {

using namespace cuda_emulator;
using Index = std::array<int64_t, 4>;

void for_each_index(const graph::Sizes& dim, const std::function<void(const Index&)>& visit) {
  for (int64_t i = 0; i < dim[0] * dim[1] * dim[2] * dim[3]; ++i)
    visit({i / dim[3] / dim[2] / dim[1], i / dim[3] / dim[2] % dim[1], i / dim[3] % dim[2],
           i % dim[3]});
}

Real real_type(const Node& node) {
  if (node->data_type == DataType_t::HALF) return Real::Half;
  return node->data_type == DataType_t::BFLOAT16 ? Real::Bfloat16 : Real::Float;
}

int64_t count_of(const Node& node) {
  return std::reduce(node->dim.begin(), node->dim.end(), int64_t{1}, std::multiplies());
}

Tensor_attributes packed(const graph::Sizes& dim) {
  return {.dim = dim, .stride = {dim[1] * dim[2] * dim[3], dim[2] * dim[3], dim[3], 1}};
}

}  // namespace

struct Graph::Values {
  /// An axis of size 1 is broadcast.
  double& operator()(const Node& node, const Index& index) {
    int64_t offset = 0;
    for (int axis = 0; axis < 4; ++axis)
      offset += node->dim[axis] == 1 ? 0 : index[axis] * node->stride[axis];
    return elements.at(node).at(offset);
  }

  // A query's scores, for the keys that the causal mask leaves.
  std::vector<double> scores(const Node& q, const Node& k, const SDPA_attributes& masks,
                             const Index& at) {
    const auto [sample, head, query, _] = at;
    std::vector<double> row(masks.causal_mask ? query + 1 : k->dim[2]);
    for (int64_t key = 0; key < std::ssize(row); ++key) {
      for (int64_t i = 0; i < q->dim[3]; ++i) {
        row[key] += masks.attn_scale * (*this)(q, {sample, head, query, i}) *
                    (*this)(k, {sample, head * k->dim[1] / q->dim[1], key, i});
      }
      if (masks.bias) row[key] += (*this)(masks.bias, {sample, head, query, key});
    }
    return row;
  }

  std::map<Node, std::vector<double>> elements;
};

void Graph::refuse_unless(bool condition, const char* reason) {
  if (!condition) refusal_ = reason;
}

Node Graph::tensor(const Tensor_attributes& attributes) {
  return tensors_.emplace_back(std::make_shared<Tensor_attributes>(attributes));
}

Node Graph::conv_fprop(const Node& x, const Node& w, const Conv_fprop_attributes& window) {
  refuse_unless(x->stride[1] == 1 && w->stride[1] == 1, "only channels-last is emulated");
  graph::Sizes dim = {x->dim[0], w->dim[0]};
  for (const int i : {0, 1}) {
    const int64_t reach = (w->dim[i + 2] - 1) * window.dilation[i] + 1;
    dim.push_back((x->dim[i + 2] + 2 * window.padding[i] - reach) / window.stride[i] + 1);
  }
  const Node y = tensor(packed(dim));
  const int64_t groups = x->dim[1] / w->dim[1];
  has_fusions_ = groups == 1;
  steps_.emplace_back([=](Values& values) {
    for_each_index(dim, [&](const Index& at) {
      const int64_t first_channel = at[1] / (dim[1] / groups) * w->dim[1];
      for_each_index({1, w->dim[1], w->dim[2], w->dim[3]}, [&](const Index& tap) {
        Index from = {at[0], first_channel + tap[1]};
        for (const int i : {0, 1}) {
          from[i + 2] =
              at[i + 2] * window.stride[i] + tap[i + 2] * window.dilation[i] - window.padding[i];
          if (from[i + 2] < 0 || from[i + 2] >= x->dim[i + 2]) return;
        }
        values(y, at) += values(x, from) * values(w, {at[1], tap[1], tap[2], tap[3]});
      });
    });
  });
  return y;
}

Node Graph::pointwise(const Node& x, const Pointwise_attributes& attributes) {
  return pointwise(x, nullptr, attributes);
}

Node Graph::pointwise(const Node& x, const Node& addend, const Pointwise_attributes& attributes) {
  refuse_unless(has_fusions_, "no engine fuses a grouped convolution");
  refuse_unless((attributes.mode == PointwiseMode_t::ADD) == bool(addend),
                "wrong number of inputs");
  const Node y = tensor(packed(x->dim));
  steps_.emplace_back([=](Values& values) {
    for_each_index(x->dim, [&](const Index& at) {
      values(y, at) = addend ? values(x, at) + values(addend, at) : std::max(values(x, at), 0.0);
    });
  });
  return y;
}

void Graph::check_attention(const Node& q, const Node& k, const Node& v, const Node& bias) {
  for (const Node& x : {q, k, v}) {
    refuse_unless(real_type(x) != Real::Float && x->data_type == q->data_type, "needs 16 bits");
    refuse_unless(x->stride[3] == 1 && x->dim[3] % 8 == 0 && x->dim[3] <= 128,
                  "a head does not fit");
    refuse_unless(x->dim[0] == q->dim[0] && q->dim[1] % x->dim[1] == 0, "the batches differ");
  }
  refuse_unless(!bias || (bias->dim[2] == q->dim[2] && bias->dim[3] == k->dim[2]),
                "the bias needs a number for each query and key");
}

std::array<Node, 2> Graph::sdpa(const Node& q, const Node& k, const Node& v,
                                const SDPA_attributes& masks) {
  check_attention(q, k, v, masks.bias);
  const Node y = tensor(packed({q->dim[0], q->dim[1], q->dim[2], v->dim[3]}));
  const Node stats = tensor(packed({q->dim[0], q->dim[1], q->dim[2], 1}));
  steps_.emplace_back([=](Values& values) {
    for_each_index(stats->dim, [&](const Index& at) {
      const std::vector<double> scores = values.scores(q, k, masks, at);
      const double top = std::ranges::max(scores);
      double total = 0;
      for (const double score : scores) total += std::exp(score - top);
      values(stats, at) = top + std::log(total);
      for (int64_t key = 0; key < std::ssize(scores); ++key) {
        for (int64_t i = 0; i < v->dim[3]; ++i) {
          values(y, {at[0], at[1], at[2], i}) +=
              std::exp(scores[key] - top) / total *
              values(v, {at[0], at[1] * v->dim[1] / q->dim[1], key, i});
        }
      }
    });
  });
  return {y, stats};
}

// With p = exp(score - stats): dscore = p * (dy . v - dy . y).
std::array<Node, 3> Graph::sdpa_backward(const Node& q, const Node& k, const Node& v, const Node& y,
                                         const Node& dy, const Node& stats,
                                         const SDPA_attributes& masks) {
  check_attention(q, k, v, masks.bias);
  refuse_unless(q->dim[2] > 1 || k->dim[2] > 1, "one query with one key is not supported");
  const Node dq = tensor(packed(q->dim)), dk = tensor(packed(k->dim)), dv = tensor(packed(v->dim));
  steps_.emplace_back([=](Values& values) {
    for_each_index(stats->dim, [&](const Index& at) {
      const std::vector<double> scores = values.scores(q, k, masks, at);
      for (int64_t key = 0; key < std::ssize(scores); ++key) {
        const auto of_query = [&](int64_t i) { return Index{at[0], at[1], at[2], i}; };
        const auto of_key = [&](int64_t i) {
          return Index{at[0], at[1] * k->dim[1] / q->dim[1], key, i};
        };
        const double weight = std::exp(scores[key] - values(stats, at));
        double slope = 0;
        for (int64_t i = 0; i < v->dim[3]; ++i) {
          values(dv, of_key(i)) += weight * values(dy, of_query(i));
          slope +=
              weight * values(dy, of_query(i)) * (values(v, of_key(i)) - values(y, of_query(i)));
        }
        for (int64_t i = 0; i < q->dim[3]; ++i) {
          values(dq, of_query(i)) += masks.attn_scale * slope * values(k, of_key(i));
          values(dk, of_key(i)) += masks.attn_scale * slope * values(q, of_query(i));
        }
      }
    });
  });
  return {dq, dk, dv};
}

error_t Graph::build_operation_graph(cudnnHandle_t handle) const {
  const cudnnStatus_t status = cudnn_call([&] {
    stream_of(handle);
    require_no_capture("building a graph of cuDNN");
  });
  return status == CUDNN_STATUS_SUCCESS ? validate() : error_t{reason_for(status)};
}

error_t Graph::execute(cudnnHandle_t handle, const std::unordered_map<int64_t, void*>& addresses,
                       void* workspace) const {
  const auto work = [=, *this] {
    const auto operand = [&](const Node& node) {
      void* data = addresses.at(node->uid);
      require(uintptr_t(data) % 16 == 0, cudaErrorMisalignedAddress,
              "the tensor {} of a graph of cuDNN is not aligned to 16 bytes", node->uid);
      return Operand{"a tensor", data, count_of(node) * size_of(real_type(node))};
    };
    Values values;
    for (const Node& node : tensors_) {
      std::vector<double>& elements = values.elements[node] = std::vector<double>(count_of(node));
      if (node->uid == 0 || node->output) continue;
      for (const Node& other : tensors_) {
        if (other->output) check_operands({operand(node)}, {operand(other)});
      }
      elements = load(real_type(node), operand(node).data, count_of(node));
      if (io_data_type == DataType_t::FLOAT) round_to_tf32(elements);
    }
    spoil_workspace(workspace, get_workspace_size());
    for (const auto& step : steps_) step(values);
    for (const Node& node : tensors_) {
      if (!node->output) continue;
      Blend().store(real_type(node), values.elements[node].data(), count_of(node),
                    addresses.at(node->uid));
    }
  };
  const cudnnStatus_t status = cudnn_call([&] { enqueue(stream_of(handle), work); });
  return {status == CUDNN_STATUS_SUCCESS ? "" : reason_for(status)};
}

}  // namespace cudnn_frontend::graph
