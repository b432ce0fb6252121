#include "cli/flops.h"

#include <map>

#include "builder/scope.h"
#include "ir/op.h"
#include "ir/survey.h"
#include "patterns/patterns.h"

namespace plait::cli {
namespace {

// A node's sizes. Each getter throws NotYetKnown unless the shape is static.
class Sizes {
 public:
  Sizes(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  double input(int i) const { return count(node_.inputs[i]); }
  double output() const { return count(node_.outputs[0]); }
  double dim(int i, int axis) const {
    const Shape shape = shape_of(node_.inputs[i]);
    return static_cast<double>(shape[normalize_axis(axis, std::ssize(shape))]);
  }
  const Attributes& attrs() const { return node_.attrs; }

 private:
  Shape shape_of(ValueId value) const {
    const Fact& fact = graph_.fact(value);
    if (!fact.shape) throw NotYetKnown("the rank is known only at run time");
    return to_shape(*fact.shape);
  }
  double count(ValueId value) const { return static_cast<double>(product(shape_of(value))); }

  const Graph& graph_;
  const Node& node_;
};

double matmul(const Sizes& s) {
  return s.output() * s.dim(0, -1);
}

double gemm(const Sizes& s) {
  return s.output() * s.dim(0, s.attrs()[attr::transA] ? 0 : 1);
}

// Each output element takes one whole filter.
template <int Weights>
double convolution(const Sizes& s) {
  return s.output() * s.input(Weights) / s.dim(Weights, 0);
}

// Each input element is spread through one whole filter.
double transposed_convolution(const Sizes& s) {
  return s.input(0) * s.input(1) / s.dim(1, 0);
}

// Every weight is used once for each step of each sample.
double recurrence(const Sizes& s) {
  return s.dim(0, 0) * s.dim(0, 1) * (s.input(1) + s.input(2));
}

using MultiplyAdds = double (*)(const Sizes&);

MultiplyAdds rule_for(const Op& op) {
  static const std::map<std::string, MultiplyAdds> rules{
      {op::MatMul, matmul},
      {op::MatMulInteger, matmul},
      {op::QLinearMatMul, matmul},
      {op::Gemm, gemm},
      {op::Conv, convolution<1>},
      {op::ConvInteger, convolution<1>},
      {op::DeformConv, convolution<1>},
      {op::QLinearConv, convolution<3>},
      {op::ConvTranspose, transposed_convolution},
      {op::RNN, recurrence},
      {op::GRU, recurrence},
      {op::LSTM, recurrence}};
  const auto rule = rules.find(op.name());
  return rule == rules.end() ? nullptr : rule->second;
}

void add_flops(const Graph& graph, Flops& flops) {
  for (const Node& node : graph.nodes) {
    for (const Graph* body : bodies_of(node)) add_flops(*body, flops);
    const MultiplyAdds rule = rule_for(*node.op);
    if (!rule) continue;
    try {
      const Sizes sizes(graph, node);
      if (sizes.output() > 0 && sizes.input(0) > 0) flops.count += 2 * rule(sizes);
    } catch (const NotYetKnown&) {
      ++flops.uncounted_nodes;
    }
  }
}

}  // namespace

Flops count_flops(Graph graph) {
  const Pattern decompose =
      decomposing_pattern([](const NodeRef& n) { return !rule_for(op_of(n)); });
  Flops flops;
  add_flops(rewrite(std::move(graph), {decompose}, {std::string(kCommonSubexpressions)}), flops);
  return flops;
}

}  // namespace plait::cli
