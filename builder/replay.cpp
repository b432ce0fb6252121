#include "builder/replay.h"

#include <algorithm>
#include <unordered_map>

#include "builder/scope.h"
#include "ir/dims.h"
#include "ir/shape_context.h"
#include "ir/survey.h"
#include "plait/op/shape_context.h"

namespace plait {
namespace {

// The facts of a body's own inputs. If the node is at fault, it fails when it runs; until then the
// body keeps the element types that it had.
std::vector<Fact> formal_facts(const Node& node, const ShapeContext& context,
                               const std::string& name, const Graph& body) {
  const size_t count = body.inputs.size() - node.captures;
  try {
    std::vector<Fact> facts = node.op->body_rule(context, name);
    if (facts.size() == count) return facts;
  } catch (const Error&) {
  }
  std::vector<Fact> facts;
  for (size_t i = 0; i < count; ++i) {
    Type type = body.fact(body.inputs[i].value);
    type.shape.reset();
    facts.emplace_back(type);
  }
  return facts;
}

}  // namespace

Results inline_graph(Builder& b, const Graph& body, std::vector<Value> inputs) {
  require(inputs.size() == body.inputs.size(), "the graph takes {} inputs, but gets {}",
          body.inputs.size(), inputs.size());
  Replay replay(body, b);
  for (size_t i = 0; i < inputs.size(); ++i) replay.bind(body.inputs[i].value, inputs[i]);
  for (const ValueId weight : body.weights) {
    replay.bind(weight,
                Scope::of(b).add_weight(body.values[weight].name, *body.fact(weight).value));
  }
  replay.copy_live();
  return replay.outputs();
}

Results copy_node(Builder& b, const Node& node, const std::vector<Value>& inputs,
                  const BodyCopier& copy_body) {
  const NodeOptions options{static_cast<int>(node.outputs.size()), node.name};
  if (!node.op->has_bodies()) return Scope::of(b).add(*node.op, inputs, node.attrs, options);

  std::vector<const Fact*> facts;
  for (const Value& input : inputs) facts.push_back(input ? &fact_of(input) : nullptr);
  const ShapeCall context(node.attrs, facts, node.captures, {});
  const auto first_capture = inputs.end() - node.captures;

  Attributes attrs = node.attrs;
  for (const auto& [name, attribute] : node.attrs) {
    if (!body_in(attribute)) continue;
    const Graph& body = body_of(node.attrs, name);
    Builder copy = b.subgraph(body.name);
    Scope& scope = Scope::of(copy);
    scope.faults = Faults::Defer;
    std::vector<Value> arguments;
    for (Fact& fact : formal_facts(node, context, name, body)) {
      const std::string& formal = body.values[body.inputs[arguments.size()].value].name;
      arguments.push_back(scope.add_input(formal, std::move(fact)));
    }
    arguments.insert(arguments.end(), first_capture, inputs.end());
    const Results results = copy_body(copy, body, std::move(arguments));
    for (size_t i = 0; i < results.size(); ++i) {
      scope.add_output(body.outputs[i].name, results[i], body.outputs[i].declared);
    }
    attrs.set(name, copy);
  }
  return Scope::of(b).add(*node.op, {inputs.begin(), first_capture}, attrs, options);
}

Replay::Replay(const Graph& source, Builder target)
    : source_(source), target_(std::move(target)), values_(source.values.size()) {}

Value Replay::operator[](ValueId source_value) const {
  return source_value == kAbsent ? Value() : values_[source_value];
}

std::vector<Value> Replay::operator[](const std::vector<ValueId>& source_values) const {
  std::vector<Value> values;
  values.reserve(source_values.size());
  for (const ValueId id : source_values) values.push_back((*this)[id]);
  return values;
}

void Replay::bind(ValueId source_value, const Value& value) {
  values_[source_value] = value;
}

void Replay::bind_outputs(const Node& node, const std::vector<Value>& values) {
  for (size_t i = 0; i < node.outputs.size(); ++i) bind(node.outputs[i], values.at(i));
}

void Replay::declare_inputs_and_weights() {
  Scope& scope = Scope::of(target_);
  for (const auto& [id, fallback] : source_.inputs) {
    const ValueInfo& info = source_.values[id];
    if (!values_[id]) bind(id, scope.add_input(info.name, info.fact, fallback));
  }
  for (const ValueId id : source_.weights) {
    if (!values_[id]) bind(id, scope.add_weight(source_.values[id].name, *source_.fact(id).value));
  }
  scope.graph.name = source_.name;
  scope.graph.metadata = source_.metadata;
  scope.graph.symbols_are_hints = source_.symbols_are_hints;
}

void Replay::copy(const Node& node) {
  bind_outputs(node, copy_node(target_, node, (*this)[node.inputs]));
}

void Replay::copy_all() {
  for (const Node& node : source_.nodes) copy(node);
}

void Replay::copy_live() {
  const std::vector<bool> live = live_nodes(source_);
  for (size_t i = 0; i < live.size(); ++i) {
    if (live[i]) copy(source_.nodes[i]);
  }
}

Results Replay::outputs() const {
  Results results;
  for (const Graph::Output& output : source_.outputs) results.push_back(values_[output.value]);
  return results;
}

void Replay::declare_outputs_and_names() {
  Scope& scope = Scope::of(target_);
  const auto carry = [&](const std::string& name, ValueId id) {
    const bool is_here = values_[id] && &Scope::of(values_[id]) == &scope;
    if (is_here && !name.empty()) scope.add_name(name, Scope::id_of(values_[id]));
  };
  // A value keeps its first name as the one that it goes by.
  for (ValueId id = 0; id < std::ssize(values_); ++id) carry(source_.values[id].name, id);
  for (const auto& [name, id] : source_.names) {
    if (name != source_.values[id].name) carry(name, id);
  }
  for (const Graph::Output& output : source_.outputs) {
    // A transform may have given the name to the input that now stands for a weight or default.
    const bool named =
        output.name.empty() || scope.add_name(output.name, scope.resolve(values_[output.value]));
    scope.add_output(named ? output.name : "", values_[output.value], output.declared);
    scope.graph.outputs.back().name = output.name;
  }
}

Graph finish(Builder& b) {
  return std::move(Scope::of(b).graph);
}

Dim as_named(const Dim& dim) {
  return substitute(dim,
                    [](const std::string& name) { return Dim(name.substr(0, name.find('#', 1))); });
}

Graph separate_symbols(const Graph& graph) {
  if (!graph.symbols_are_hints) return graph;
  Builder b;
  Replay replay(graph, b);
  std::unordered_map<std::string, int> uses;
  bool repeats = false;
  for (const auto& [id, fallback] : graph.inputs) {
    Fact fact = graph.fact(id);
    for (size_t axis = 0; fact.shape && axis < fact.shape->size(); ++axis) {
      Dim& dim = (*fact.shape)[axis];
      if (dim.is_constant() || dim.is_unknown()) continue;
      std::string name = to_string(dim);
      while (const int earlier = uses[name]++) name = message("{}#{}", name, earlier + 1);
      const Dim separated = fact.is_tensor() ? Dim(name) : Dim::unknown();
      repeats |= !(separated == dim);
      dim = separated;
    }
    replay.bind(id, Scope::of(b).add_input(graph.values[id].name, std::move(fact), fallback));
  }
  if (repeats) {
    replay.declare_inputs_and_weights();
    replay.copy_all();
    replay.declare_outputs_and_names();
  }
  Graph separated = repeats ? finish(b) : graph;
  separated.symbols_are_hints = false;
  return separated;
}

}  // namespace plait
