#include "training/lora.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "autodiff/parameters.h"
#include "builder/replay.h"
#include "ir/convert.h"
#include "ir/op.h"
#include "plait/session.h"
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

// x W + (x A') B' scale. The large matrix stays a constant, and gets no gradient.
Value factored_product(Builder& b, const Node& node, const Factors& factors,
                       std::vector<Value> inputs) {
  const bool is_gemm = node.op->is(op::Gemm);
  const bool transposes = is_gemm && node.attrs[attr::transB];
  inputs[1] =
      factors.adapter.inputs_first == transposes ? b.transpose(factors.matrix) : factors.matrix;
  const Value x = is_gemm && node.attrs[attr::transA] ? b.transpose(inputs[0]) : inputs[0];
  const double scale = factors.adapter.scale * (is_gemm ? node.attrs[attr::alpha] : 1);
  const Value narrow = b.matmul(x, b.transpose(factors.a)) * scale;
  return copy_node(b, node, inputs) + b.matmul(narrow, b.transpose(factors.b));
}

Factors add_factors(Builder& b, const Adapter& adapter, const Value& matrix,
                    std::mt19937_64& random) {
  const int64_t inputs = matrix.dim(adapter.inputs_first ? 0 : 1).value();
  const int64_t outputs = matrix.dim(adapter.inputs_first ? 1 : 0).value();
  Tensor a(DType::Float64, {adapter.rank, inputs});
  const double bound = 1 / std::sqrt(static_cast<double>(inputs));
  std::generate_n(a.data<double>(), a.size(),
                  [&] { return (static_cast<double>(random() >> 11) * 0x1p-52 - 1) * bound; });
  return {adapter, matrix, b.weight(adapter.a_name(), a.astype(matrix.dtype())),
          b.weight(adapter.b_name(), Tensor(matrix.dtype(), {outputs, adapter.rank}))};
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
    if (example.empty()) example = message(", such as '{}' of {}", name, describe(node));
    const auto is_match = [&](const std::string& target) {
      return is_selected(graph, name, target) || (!node.name.empty() && matches(node.name, target));
    };
    if (std::ranges::none_of(lora.targets, is_match)) continue;
    std::erase_if(unmatched, is_match);
    if (std::ranges::count(adapters, name, &Adapter::matrix) > 0) continue;
    const double scale = lora.alpha / static_cast<double>(lora.rank);
    adapters.push_back({name, use->inputs_first, lora.rank, scale});
  }
  require(unmatched.empty(), "the LoRA targets {} match no matrix of a MatMul or Gemm{}", unmatched,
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
    // Every other reader, such as a tied embedding, sees the sum, as it will after merging.
    replay.bind(id, sum_with_adapter(b, adapter, factors.matrix, factors.a, factors.b));
  }
  for (const Node& node : graph.nodes) {
    const std::optional<MatrixUse> use = matrix_use(graph, node);
    const auto factors = use && use->is_right_operand ? adapted.find(use->matrix) : adapted.end();
    if (factors == adapted.end() || factors->second.adapter.inputs_first != use->inputs_first) {
      replay.copy(node);
    } else {
      replay.bind(node.outputs[0], factored_product(b, node, factors->second, replay[node.inputs]));
    }
  }
  replay.declare_outputs_and_names();
  return finish(b);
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

}  // namespace plait
