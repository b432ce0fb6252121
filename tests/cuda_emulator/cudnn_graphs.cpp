// The ops of cuDNN's graph API. Tensors have four axes, but for those of a lone convolution.
#include <cudnn_frontend.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "cudnn_handles.h"
#include "operands.h"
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
  if (node->data_type == DataType_t::DOUBLE) return Real::Double;
  return node->data_type == DataType_t::BFLOAT16 ? Real::Bfloat16 : Real::Float;
}

int64_t count_of(const Node& node) {
  return std::reduce(node->dim.begin(), node->dim.end(), int64_t{1}, std::multiplies());
}

Tensor_attributes packed(const graph::Sizes& dim) {
  return {.dim = dim, .stride = {dim[1] * dim[2] * dim[3], dim[2] * dim[3], dim[3], 1}};
}

// The window's element `w`, placed for the pixel `y`, lies on the pixel `x`. All are offsets.
struct Contact {
  int64_t x, w, y;
};

std::vector<Contact> contacts_of(const Node& x, const Node& w, const Node& y,
                                 const Conv_fprop_attributes& window) {
  std::vector<Contact> contacts{{0, 0, 0}};
  for (size_t axis = 2; axis < x->dim.size(); ++axis) {
    std::vector<Contact> longer;
    for (const Contact& outer : contacts) {
      for (int64_t tap = 0; tap < w->dim[axis]; ++tap) {
        for (int64_t out = 0; out < y->dim[axis]; ++out) {
          const int64_t in = out * window.stride[axis - 2] + tap * window.dilation[axis - 2] -
                             window.padding[axis - 2];
          if (in < 0 || in >= x->dim[axis]) continue;
          longer.push_back({outer.x + in * x->stride[axis], outer.w + tap * w->stride[axis],
                            outer.y + out * y->stride[axis]});
        }
      }
    }
    contacts = std::move(longer);
  }
  return contacts;
}

// Empty if the window does not fit.
graph::Sizes convolved(const Node& x, const Node& w, const Conv_fprop_attributes& window) {
  const size_t rank = x->dim.size();
  if ((rank != 4 && rank != 5) || w->dim.size() != rank || window.stride.size() != rank - 2 ||
      x->dim[1] % w->dim[1] != 0 || w->dim[0] % (x->dim[1] / w->dim[1]) != 0)
    return {};
  graph::Sizes dim = {x->dim[0], w->dim[0]};
  for (size_t i = 0; i + 2 < rank; ++i) {
    const int64_t reach = (w->dim[i + 2] - 1) * window.dilation[i] + 1;
    const int64_t room = x->dim[i + 2] + 2 * window.padding[i] - reach;
    if (room < 0) return {};
    dim.push_back(room / window.stride[i] + 1);
  }
  return dim;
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

Node Graph::convolve(const Node& x, const Node& w, const Node& y, const Node& result,
                     const Conv_fprop_attributes& window) {
  shape_checks_.emplace_back([=] { return y->dim == convolved(x, w, window); });
  has_engine_ = std::ranges::max(window.dilation) < 7;
  has_deterministic_engine_ = result == y || std::ranges::max(window.dilation) == 1;
  steps_.emplace_back([=](Values& values) {
    const std::vector<Contact> contacts = contacts_of(x, w, y, window);
    const int64_t filters_in_group = y->dim[1] * w->dim[1] / x->dim[1];
    for_each_index({y->dim[0], y->dim[1], w->dim[1], 1}, [&](const Index& at) {
      const auto [sample, filter, own_channel, _] = at;
      const int64_t channel = filter / filters_in_group * w->dim[1] + own_channel;
      double* xs = &values.elements[x][sample * x->stride[0] + channel * x->stride[1]];
      double* ws = &values.elements[w][filter * w->stride[0] + own_channel * w->stride[1]];
      double* ys = &values.elements[y][sample * y->stride[0] + filter * y->stride[1]];
      for (const Contact& c : contacts) {
        if (result == y) ys[c.y] += xs[c.x] * ws[c.w];
        if (result == x) xs[c.x] += ys[c.y] * ws[c.w];
        if (result == w) ws[c.w] += ys[c.y] * xs[c.x];
      }
    });
  });
  return result;
}

Node Graph::conv_fprop(const Node& x, const Node& w, const Conv_fprop_attributes& window) {
  const graph::Sizes dim = convolved(x, w, window);
  const Node y = tensor(dim.size() == 4 ? packed(dim) : Tensor_attributes());
  has_fusions_ = dim.size() == 4 && x->dim[1] == w->dim[1] && x->stride[1] == 1;
  return convolve(x, w, y, y, window);
}

Node Graph::conv_dgrad(const Node& dy, const Node& w, const Conv_dgrad_attributes& window) {
  const Node dx = tensor({});
  return convolve(dx, w, dy, dx, window);
}

Node Graph::conv_wgrad(const Node& dy, const Node& x, const Conv_wgrad_attributes& window) {
  const Node dw = tensor({});
  return convolve(x, dw, dy, dw, window);
}

Node Graph::pointwise(const Node& x, const Pointwise_attributes& attributes) {
  return pointwise(x, nullptr, attributes);
}

Node Graph::pointwise(const Node& x, const Node& addend, const Pointwise_attributes& attributes) {
  refuse_unless(has_fusions_, "only an ungrouped convolution in channels-last is fused");
  if (!has_fusions_) return x;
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
    refuse_unless(size_of(real_type(x)) == 2 && x->data_type == q->data_type, "needs 16 bits");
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

error_t Graph::validate() const {
  if (!refusal_.empty()) return {refusal_};
  const bool fits = std::ranges::all_of(shape_checks_, [](const auto& check) { return check(); });
  return {fits ? "" : "the shapes do not fit the convolution"};
}

Graph& Graph::deselect_numeric_notes(const std::vector<NumericalNote_t>& notes) {
  uses_tensor_cores_ = !std::ranges::count(notes, NumericalNote_t::TENSOR_CORE);
  must_be_deterministic_ = std::ranges::count(notes, NumericalNote_t::NONDETERMINISTIC);
  return *this;
}

error_t Graph::check_support() const {
  const bool has_engine = has_engine_ && (has_deterministic_engine_ || !must_be_deterministic_);
  return has_engine ? validate() : error_t{"no engine supports the graph"};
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
      if (io_data_type == DataType_t::FLOAT && uses_tensor_cores_) round_to_tf32(elements);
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
