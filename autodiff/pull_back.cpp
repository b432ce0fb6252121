#include "autodiff/pull_back.h"

#include <algorithm>
#include <numeric>

#include "autodiff/bodies.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/shape_context.h"
#include "ir/survey.h"
#include "plait/op/shape_context.h"

namespace plait {
namespace {

// Computed again, a random op would give the backward pass other numbers than the forward one had.
void refuse_randomness(const Graph& graph, size_t first_node) {
  for (size_t i = first_node; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    require(!node.op->has(Trait::Random) || node.op->is(op::Dropout),
            "only a Trainer can differentiate a body that draws random numbers, as {} does",
            describe(node));
    for (const Graph* body : bodies_of(node)) refuse_randomness(*body, 0);
  }
}

// The function takes the node's first inputs, and then its captures.
int argument_count(const Graph& function, int captures) {
  return static_cast<int>(function.inputs.size()) - captures;
}

// A variable's value is withheld. Rewrites would put a constant in its place, with no gradient.
std::vector<Fact> argument_facts(const ShapeContext& c, int count, const Ints& variables) {
  require(count <= c.input_count(), "needs {} inputs, got {}", count, c.input_count());
  std::vector<Fact> facts;
  for (int i = 0; i < count; ++i) {
    facts.push_back(c.input(i));
    if (std::ranges::count(variables, i)) facts.back().value.reset();
  }
  return facts;
}

void shape_like_inputs(ShapeContext& c, const Ints& positions) {
  require(std::ssize(positions) == c.output_count(), "needs {} outputs, got {}", positions.size(),
          c.output_count());
  for (int i = 0; i < c.output_count(); ++i) {
    require(positions[i] >= 0 && positions[i] < c.input_count(), "has no input {}", positions[i]);
    const Fact& input = c.input(positions[i]);
    require(is_differentiable(input), "input {} is {}, which has no gradient", positions[i],
            Type(input));
    c.output(i) = Type{input.dtype, input.shape, input.kind};
  }
}

// VectorJacobianProduct's inputs are the function's arguments, then its outputs' gradients.
Results decompose_product(Builder& b, const OpCall& c) {
  const Graph& function = c.attrs[attr::function];
  const int count = c.attrs[attr::arguments];
  const auto gradients = c.inputs.begin() + count;
  const auto captures = gradients + std::ssize(function.outputs);
  std::vector<Seed> seeds;
  for (size_t i = 0; i < function.outputs.size(); ++i) {
    seeds.push_back({function.outputs[i].value, gradients[i]});
  }
  const auto arguments = joined({c.inputs.begin(), gradients}, {captures, c.inputs.end()});
  return pull_back(b, function, arguments, seeds, c.attrs[attr::wrt], Unknowns::Throw);
}

void product_shape(ShapeContext& c) {
  const Graph& function = c.attrs()[attr::function];
  const int count = argument_count(function, captures_of(c).size());
  require(c.attrs()[attr::arguments] == count &&
              c.input_count() == count + std::ssize(function.outputs),
          "needs the function's {} arguments, and a gradient for each of its {} outputs", count,
          function.outputs.size());
  shape_like_inputs(c, c.attrs()[attr::wrt]);
}

// ONNX's Gradient differentiates with respect to its first inputs, one for each name in xs.
Ints positions_of_xs(const Attributes& attrs) {
  Ints positions(attrs[attr::xs].size());
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

Results decompose_onnx_gradient(Builder& b, const OpCall& c) {
  const Graph& body = c.attrs[attr::body];
  const Value y = inline_graph(b, body, c.inputs)[0];
  const Seed ones{body.outputs[0].value, b.expand(scalar(b, 1, y.dtype()), b.shape(y))};
  return pull_back(b, body, c.inputs, {ones}, positions_of_xs(c.attrs));
}

void onnx_gradient_shape(ShapeContext& c) {
  const Graph& body = c.attrs()[attr::body];
  require(
      argument_count(body, captures_of(c).size()) == c.input_count() && body.outputs.size() == 1,
      "needs an input for each name in xs and zs, and one y");
  shape_like_inputs(c, positions_of_xs(c.attrs()));
}

}  // namespace

Results pull_back(Builder& b, const Graph& function, const std::vector<Value>& arguments,
                  const std::vector<Seed>& seeds, const Ints& wrt, Unknowns unknowns) {
  // Each argument needs a gradient of its own, even if another is the same value.
  Replay replay(function, b);
  std::vector<Value> variables;
  for (size_t i = 0; i < arguments.size(); ++i) replay.bind(function.inputs[i].value, arguments[i]);
  for (const int64_t position : wrt) {
    variables.push_back(b.identity(arguments[position]));
    replay.bind(function.inputs[position].value, variables.back());
  }
  const Graph& graph = Scope::of(b).graph;
  const int first_node = static_cast<int>(graph.nodes.size());
  replay.copy_live();

  ReversePass pass(b, variables, first_node);
  for (const Seed& seed : seeds) pass.seed(replay[seed.value], seed.gradient);
  pass.run(unknowns);
  refuse_randomness(graph, first_node);
  Results gradients;
  for (const Value& variable : variables) gradients.push_back(pass.gradient_or_zeros(variable));
  return gradients;
}

void defer_gradient(Builder& b, GradContext& g) {
  std::vector<Value> arguments;
  std::vector<Type> types;
  Ints wrt;
  for (int i = 0; i < g.input_count(); ++i) {
    if (!g.input(i)) continue;
    if (g.wants(i)) wrt.push_back(std::ssize(arguments));
    arguments.push_back(g.input(i));
    types.push_back(g.input(i).type());
  }
  std::vector<Value> output_gradients;
  const Builder function = make_body(b, types, [&](Builder& body, const std::vector<Value>& given) {
    std::vector<Value> inputs = g.node().inputs();
    auto next = given.begin();
    for (Value& input : inputs) input = input ? *next++ : Value();
    const Results outputs = copy_node(body, node_of(g.node()), inputs);
    Results differentiated;
    for (int i = 0; i < g.output_count(); ++i) {
      if (!g.has_output_grad(i)) continue;
      differentiated.push_back(outputs[i]);
      output_gradients.push_back(g.output_grad(i));
    }
    return differentiated;
  });
  const Results gradients =
      b.op(op::VectorJacobianProduct, joined(arguments, output_gradients),
           {{attr::function, function}, {attr::arguments, arguments.size()}, {attr::wrt, wrt}});
  auto next = gradients.begin();
  for (int i = 0; i < g.input_count(); ++i) {
    if (g.wants(i)) g.set(i, *next++);
  }
}

void register_differentiating_ops(OpRegistry& r) {
  as_op(r.define(op::VectorJacobianProduct))
      .bodies([](const ShapeContext& c, std::string_view) {
        return argument_facts(c, c.attrs()[attr::arguments], c.attrs()[attr::wrt]);
      })
      .output_count([](const ShapeContext& c) { return c.attrs()[attr::wrt].size(); })
      .shape(product_shape)
      .decompose(decompose_product);
  as_op(r.define(op::training::Gradient))
      .bodies([](const ShapeContext& c, std::string_view) {
        return argument_facts(c, c.input_count(), positions_of_xs(c.attrs()));
      })
      .output_count([](const ShapeContext& c) { return c.attrs()[attr::xs].size(); })
      .shape(onnx_gradient_shape)
      .decompose(decompose_onnx_gradient);
}

}  // namespace plait
