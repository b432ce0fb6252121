#include "checkers/float64.h"

#include <algorithm>

#include "autodiff/rules.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/survey.h"

namespace plait {
namespace {

Type in_float64(Type type) {
  if (is_differentiable(type)) type.dtype = DType::Float64;
  return type;
}

// Rounding to a narrow type is the very purpose of these ops.
bool keeps_its_types(const Op& op) {
  return op.is(op::BitCast) || op.is(op::QuantizeLinear);
}

Node with_wide_attributes(Node node);

// A body whose types are only relabelled. It serves to infer the inputs of the one that is built.
std::shared_ptr<const Graph> relabelled(Graph body) {
  for (ValueInfo& value : body.values) value.fact = in_float64(value.fact);
  for (Node& node : body.nodes) node = with_wide_attributes(std::move(node));
  return std::make_shared<Graph>(std::move(body));
}

Node with_wide_attributes(Node node) {
  Attributes& attrs = node.attrs;
  for (const AttributeSpec& spec : node.op->signature.attributes) {
    if (!attrs.has(spec.name) || keeps_its_types(*node.op)) continue;
    if (spec.kind == AttributeKind::Tensor) {
      attrs.set(spec.name, plait::in_float64(attrs.tensor(spec.name)));
    } else if (spec.kind == AttributeKind::Type) {
      attrs.set(spec.name, in_float64(attrs.type(spec.name)));
    } else if (spec.kind == AttributeKind::DType && is_float(attrs.dtype(spec.name))) {
      attrs.set(spec.name, DType::Float64);
    } else if (spec.kind == AttributeKind::Graph) {
      attrs.set(spec.name, attribute_of(relabelled(body_of(attrs, spec.name))));
    }
  }
  return node;
}

bool is_float_tensor(const Value& value) {
  return value && fact_of(value).is_tensor() && is_float(value.dtype());
}

Results widen_node(Builder& b, const Node& node, const std::vector<Value>& inputs);

Results widen_nodes_of(Builder& b, const Graph& graph, Replay& replay) {
  for (const Node& node : graph.nodes) {
    std::vector<Value> inputs = replay[node.inputs];
    const Signature& signature = node.op->signature;
    for (size_t i = 0; i + node.captures < inputs.size(); ++i) {
      const TypeSet types = signature.input(i).types.value_or(signature.shared);
      const bool narrow = keeps_its_types(*node.op) || !types.allows(DType::Float64);
      if (narrow && is_float_tensor(inputs[i])) {
        inputs[i] = as_type(b, inputs[i], graph.fact(node.inputs[i]).dtype);
      }
    }
    replay.bind_outputs(node, widen_node(b, node, inputs));
  }
  return replay.outputs();
}

Results widen_body(Builder& b, const Graph& body, const std::vector<Value>& inputs) {
  Replay replay(body, b);
  for (size_t i = 0; i < inputs.size(); ++i) replay.bind(body.inputs[i].value, inputs[i]);
  return widen_nodes_of(b, body, replay);
}

// Such a composite would round its result whatever it is given, as those of ai.onnx.ml do.
bool always_gives_float32(const Op& op) {
  return op.decomposition && has_gradient(op) &&
         std::ranges::any_of(op.signature.outputs, [](const Parameter& output) {
           return output.types && output.types->only_dtype() == DType::Float32;
         });
}

Results widen_parts(Builder& b, const Node& node, std::vector<Value> inputs) {
  Builder parts;
  OpCall call{node.attrs, {}, static_cast<int>(node.outputs.size())};
  for (const Value& input : inputs) {
    call.inputs.push_back(input ? Scope::of(parts).add_input("", input.type()) : Value());
  }
  const Results results = node.op->decomposition(parts, call);
  for (int i = 0; i < call.output_count; ++i) Scope::of(parts).add_output("", results[i]);
  std::erase(inputs, Value());
  return widen_body(b, finish(parts), inputs);
}

Results widen_node(Builder& b, const Node& node, const std::vector<Value>& inputs) {
  try {
    if (always_gives_float32(*node.op)) return widen_parts(b, node, inputs);
  } catch (const NotYetKnown&) {
    // It can be decomposed only at run time, so it stays whole.
  }
  const Node wide = with_wide_attributes(node);
  const auto widen_original = [&](Builder& inner, const Graph& body, const auto& arguments) {
    const std::vector<const Graph*> bodies = bodies_of(wide);
    const Graph& original = *bodies_of(node)[std::ranges::find(bodies, &body) - bodies.begin()];
    return widen_body(inner, original, arguments);
  };
  Results outputs = copy_node(b, wide, inputs, widen_original);
  for (Value& output : outputs) {
    if (is_float_tensor(output)) output = as_type(b, output, DType::Float64);
  }
  return outputs;
}

}  // namespace

Tensor in_float64(const Tensor& tensor) {
  if (!is_differentiable(type_of(tensor))) return tensor;
  if (tensor.kind() == Kind::Tensor) return tensor.astype(DType::Float64);
  std::vector<Tensor> items;
  for (const Tensor& item : tensor.items()) items.push_back(in_float64(item));
  return Tensor::sequence(DType::Float64, std::move(items));
}

Graph in_float64(const Graph& graph) {
  Builder b;
  Replay replay(graph, b);
  for (auto [input, fallback] : graph.inputs) {
    if (fallback) fallback = in_float64(*fallback);
    const ValueInfo& info = graph.values[input];
    replay.bind(input, Scope::of(b).add_input(info.name, in_float64(info.fact), fallback));
  }
  for (const ValueId weight : graph.weights) {
    const ValueInfo& info = graph.values[weight];
    replay.bind(weight, Scope::of(b).add_weight(info.name, in_float64(*info.fact.value)));
  }
  replay.declare_inputs_and_weights();
  widen_nodes_of(b, graph, replay);
  replay.declare_outputs_and_names();
  return finish(b);
}

}  // namespace plait
