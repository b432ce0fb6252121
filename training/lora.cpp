#include "training/lora.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "autodiff/parameters.h"
#include "builder/replay.h"
#include "ir/convert.h"
#include "ir/op.h"
#include "plait/session.h"
#include "training/node_mapping.h"
#include "training/parameters/choice.h"

namespace plait {
namespace {

// A stored matrix as an operand of a product.
struct MatrixUse {
  ValueId matrix;
  bool is_right_operand;
  bool inputs_first;
};

std::optional<MatrixUse> matrix_use(const Graph& graph, const Node& node) {
  if (node.op->is(op::microsoft::MatMulNBits) && stored_tensor(graph, node.inputs[1]))
    return MatrixUse{node.inputs[1], true, false};
  const bool is_gemm = node.op->is(op::Gemm);
  if (!is_gemm && !node.op->is(op::MatMul)) return std::nullopt;
  for (const bool right : {true, false}) {
    ValueId operand = node.inputs[right];
    bool transposed = is_gemm && node.attrs.flag(right ? "transB" : "transA");
    const int producer = graph.values[operand].producer;
    if (producer != kNoNode && graph.nodes[producer].op->is(op::Transpose)) {
      transposed ^= graph.nodes[producer].attrs.ints_or(attr::perm, {1, 0}) == Ints{1, 0};
      operand = graph.nodes[producer].inputs[0];
    }
    const Tensor* tensor = stored_tensor(graph, operand);
    if (tensor && tensor->rank() == 2 && is_float(tensor->dtype())) {
      return MatrixUse{operand, right, right != transposed};
    }
  }
  return std::nullopt;
}

Value sum_with_adapter(Builder& b, const Adapter& adapter, const Value& matrix, const Value& a,
                       const Value& b_factor) {
  const Value product = b.matmul(b_factor, a) * adapter.scale;
  return matrix + (adapter.inputs_first ? b.transpose(product) : product);
}

struct Factors {
  const Adapter& adapter;
  Value matrix, a, b;
};

Value low_rank_product(Builder& b, const Value& x, const Factors& factors, double scale) {
  return b.matmul(b.matmul(x, b.transpose(factors.a)) * scale, b.transpose(factors.b));
}

// x W + (x A') B' scale. The large matrix stays a constant, and gets no gradient.
Value factored_product(Builder& b, const Node& node, const Factors& factors,
                       std::vector<Value> inputs) {
  const bool is_gemm = node.op->is(op::Gemm);
  const bool transposes = is_gemm && node.attrs[attr::transB];
  inputs[1] =
      factors.adapter.inputs_first == transposes ? b.transpose(factors.matrix) : factors.matrix;
  const Value x = is_gemm && node.attrs[attr::transA] ? b.transpose(inputs[0]) : inputs[0];
  const double scale = factors.adapter.scale * (is_gemm ? node.attrs[attr::alpha] : 1);
  return copy_node(b, node, inputs) + low_rank_product(b, x, factors, scale);
}

Factors add_factors(Builder& b, const Adapter& adapter, const Value& matrix,
                    std::mt19937_64& random) {
  Tensor a(DType::Float64, {adapter.rank, adapter.inputs});
  const double bound = 1 / std::sqrt(static_cast<double>(adapter.inputs));
  std::generate_n(a.data<double>(), a.size(),
                  [&] { return (static_cast<double>(random() >> 11) * 0x1p-52 - 1) * bound; });
  return {adapter, matrix, b.weight(adapter.a_name(), a.astype(adapter.dtype)),
          b.weight(adapter.b_name(), Tensor(adapter.dtype, {adapter.outputs, adapter.rank}))};
}

Adapter adapter_for(const Graph& graph, const Node& node, const MatrixUse& use, const LoRA& lora) {
  const std::string& matrix = graph.values[use.matrix].name;
  Adapter adapter{.matrix = matrix,
                  .name = matrix,
                  .inputs_first = use.inputs_first,
                  .is_quantized = node.op->is(op::microsoft::MatMulNBits),
                  .dtype = graph.fact(node.outputs[0]).dtype,
                  .rank = lora.rank,
                  .scale = lora.alpha / static_cast<double>(lora.rank)};
  const Tensor& stored = *stored_tensor(graph, use.matrix);
  adapter.inputs = adapter.is_quantized ? node.attrs[attr::K] : stored.dim(!use.inputs_first);
  adapter.outputs = adapter.is_quantized ? node.attrs[attr::N] : stored.dim(use.inputs_first);
  for (int round = 2; graph.names.contains(adapter.a_name()); ++round)
    adapter.name = message("{}.{}", matrix, round);
  return adapter;
}

Tensor merged_matrix(const Adapter& adapter, const Tensor& matrix, const TensorMap& tensors) {
  Builder b;
  const auto constant = [&](const Tensor& tensor) {
    return b.constant(tensor.astype(widened(matrix.dtype())));
  };
  b.output("sum",
           sum_with_adapter(b, adapter, constant(matrix), constant(tensors.at(adapter.a_name())),
                            constant(tensors.at(adapter.b_name()))));
  return Session(b.build(), {.optimize = false}).run({})["sum"];
}

}  // namespace

std::vector<Adapter> choose_adapters(const Graph& graph, const LoRA& lora) {
  constexpr int64_t kMaxRank = 1 << 16;
  require(0 < lora.rank && lora.rank <= kMaxRank, "LoRA's rank must be from 1 to {}, got {}",
          kMaxRank, lora.rank);
  require(std::isfinite(lora.alpha), "LoRA's alpha must be finite, got {}", lora.alpha);
  require(!lora.targets.empty(), "LoRA needs at least one target");
  std::vector<Adapter> adapters;
  Strings unmatched = lora.targets;
  std::string example;
  for (const Node& node : graph.nodes) {
    const std::optional<MatrixUse> use = matrix_use(graph, node);
    if (!use) continue;
    const std::string& name = graph.values[use->matrix].name;
    if (name.ends_with(".lora_A") || name.ends_with(".lora_B")) continue;
    if (example.empty()) example = message(", such as '{}' of {}", name, describe(node));
    const auto is_match = [&](const std::string& target) {
      return is_selected(graph, name, target) || (!node.name.empty() && matches(node.name, target));
    };
    if (std::ranges::none_of(lora.targets, is_match)) continue;
    std::erase_if(unmatched, is_match);
    if (std::ranges::count(adapters, name, &Adapter::matrix) > 0) continue;
    adapters.push_back(adapter_for(graph, node, *use, lora));
  }
  require(unmatched.empty(),
          "the LoRA targets {} match no matrix of a MatMul, Gemm or MatMulNBits{}", unmatched,
          example);
  return adapters;
}

Graph with_adapters(const Graph& graph, const std::vector<Adapter>& adapters, uint64_t seed) {
  Builder b;
  Replay replay(graph, b);
  replay.declare_inputs_and_weights();
  std::mt19937_64 random(seed);
  std::map<ValueId, Factors> adapted;
  for (const Adapter& adapter : adapters) {
    const ValueId id = graph.find(adapter.matrix);
    const Factors factors = add_factors(b, adapter, replay[id], random);
    adapted.emplace(id, factors);
    if (adapter.is_quantized) continue;
    // Every other reader, such as a tied embedding, sees the sum, as it will after merging.
    replay.bind(id, sum_with_adapter(b, adapter, factors.matrix, factors.a, factors.b));
  }
  // In bodies too, such as the two branches of a merged decoder.
  const NodeMapper beside_quantized = [&](Builder& inner, const Node& node,
                                          const std::vector<Value>& inputs) -> Results {
    Results results = map_bodies(inner, node, inputs, beside_quantized);
    if (!node.op->is(op::microsoft::MatMulNBits)) return results;
    for (const auto& [id, factors] : adapted) {
      if (factors.matrix != inputs[1]) continue;
      return inner.add(results, low_rank_product(inner, inputs[0], factors, factors.adapter.scale));
    }
    return results;
  };
  for (const Node& node : graph.nodes) {
    const std::optional<MatrixUse> use = matrix_use(graph, node);
    const auto factors = use && use->is_right_operand ? adapted.find(use->matrix) : adapted.end();
    if (factors == adapted.end() || factors->second.adapter.is_quantized ||
        factors->second.adapter.inputs_first != use->inputs_first) {
      replay.bind_outputs(node, beside_quantized(b, node, replay[node.inputs]));
    } else {
      replay.bind(node.outputs[0], factored_product(b, node, factors->second, replay[node.inputs]));
    }
  }
  replay.declare_outputs_and_names();
  return finish(b);
}

Graph with_trained_weights(const Graph& graph, TensorMap tensors,
                           const std::vector<Adapter>& adapters) {
  std::vector<Adapter> beside;
  for (const Adapter& adapter : adapters) {
    if (adapter.is_quantized) {
      beside.push_back(adapter);
      continue;
    }
    const Tensor& stored = *stored_tensor(graph, graph.find(adapter.matrix));
    Tensor& matrix = tensors.emplace(adapter.matrix, stored).first->second;
    matrix = merged_matrix(adapter, matrix, tensors);
  }
  if (beside.empty()) return with_weights(graph, tensors);
  return with_weights(with_adapters(without_calls(graph), beside, 0), tensors);
}

}  // namespace plait
