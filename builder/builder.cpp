#include "plait/builder.h"

#include <algorithm>
#include <unordered_set>

#include "builder/op_request.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "plait/op/node.h"

namespace plait {

const Type& Value::type() const {
  return fact_of(*this);
}

const Dims& Value::shape() const {
  const std::optional<Dims>& dims = type().shape;
  if (!dims) throw NotYetKnown("the value's rank is known only at run time");
  return *dims;
}

int Value::rank() const {
  return static_cast<int>(shape().size());
}

const Dim& Value::dim(int64_t axis) const {
  return shape()[normalize_axis(axis, rank())];
}

const std::string& Value::name() const {
  return Scope::of(*this).graph.values[id_].name;
}

Results::operator Value() const {
  require(size() == 1, "the node has {} outputs: choose one", size());
  return front();
}

Attribute::Attribute(const Builder& body)
    : Attribute(attribute_of(Scope::of(body).shared_from_this())) {}

Builder::Builder() : scope_(std::make_shared<Scope>()) {}

Builder::Builder(const Model& model) : Builder() {
  scope_->adopt(graph_of(model));
}

Builder::Builder(const Model& model, const Strings& up_to) : Builder() {
  Graph graph = graph_of(model);
  graph.outputs.clear();
  for (const std::string& name : up_to) graph.outputs.push_back({name, graph.find(name)});
  const std::vector<bool> live = live_nodes(graph);
  std::unordered_set<ValueId> needed;
  for (const Graph::Output& output : graph.outputs) needed.insert(output.value);
  for (size_t i = 0; i < live.size(); ++i) {
    if (live[i]) needed.insert(graph.nodes[i].inputs.begin(), graph.nodes[i].inputs.end());
  }
  std::erase_if(graph.inputs, [&](const auto& input) { return !needed.contains(input.value); });
  std::erase_if(graph.weights, [&](ValueId weight) { return !needed.contains(weight); });

  Replay replay(graph, *this);
  replay.declare_inputs_and_weights();
  replay.copy_live();
  replay.declare_outputs_and_names();
  scope_->graph.outputs.clear();
}

Value Builder::input(const std::string& name, DType dtype, Dims shape) {
  return input(name, Type{dtype, std::move(shape)});
}

Value Builder::input(const std::string& name, Type type) {
  require(!name.empty() || scope_->parent, "an input needs a name");
  require(type.dtype != DType::Undefined || scope_->parent, "input '{}' needs an element type",
          name);
  return scope_->add_input(name, std::move(type));
}

Value Builder::weight(const std::string& name, const Tensor& tensor) {
  return scope_->add_weight(name, tensor.clone());
}

void Builder::output(const std::string& name, const Value& value) {
  if (!scope_->parent) {
    require(!name.empty(), "an output needs a name");
    const bool repeated = scope_->graph.names.contains(name) &&
                          std::ranges::count(scope_->graph.outputs, name, &Graph::Output::name);
    require(!repeated, "there is already an output named '{}'", name);
  }
  scope_->add_output(name, value);
}

Value Builder::name(const std::string& name, const Value& value) {
  require(!name.empty(), "a name cannot be empty");
  require(scope_->add_name(name, scope_->resolve(value)), "the name '{}' is taken", name);
  return value;
}

Value Builder::value(std::string_view name) const {
  Scope* scope = scope_.get();
  while (scope->parent && !scope->graph.names.contains(std::string(name)))
    scope = scope->parent.get();
  return scope->value(scope->graph.find(name));
}

Builder Builder::subgraph(const std::string& name) {
  require(scope_->depth() < kMaxNesting, "subgraphs nest more than {} deep", kMaxNesting);
  auto child = std::make_shared<Scope>();
  child->graph.name = name;
  child->parent = scope_;
  child->faults = scope_->faults;
  child->inference_only = scope_->inference_only;
  return Builder(std::move(child));
}

Results Builder::op(std::string_view op, const Operands& inputs, Attributes attributes,
                    const NodeOptions& options) {
  const Op& definition = registry().get(op);
  Graph& graph = scope_->graph;
  const size_t earlier_nodes = graph.nodes.size();
  try {
    return scope_->add(definition, resolve_operands(*this, definition, inputs), attributes,
                       options);
  } catch (...) {
    // The nodes that were made for literal operands go too. Each has one output, of a static shape.
    while (graph.nodes.size() > earlier_nodes &&
           graph.nodes.back().outputs.back() + 1 == std::ssize(graph.values)) {
      graph.nodes.pop_back();
      graph.values.pop_back();
    }
    throw;
  }
}

Model Builder::build() const {
  require(!scope_->parent, "a sub-builder makes a body, not a model: build its outermost builder");
  return model_of(Graph(scope_->graph));
}

OpRequest::OpRequest(std::string_view op) : op_(op) {}

OpRequest::~OpRequest() = default;

void OpRequest::inputs(const Operands& operands) {
  inputs_.insert(inputs_.end(), operands.begin(), operands.end());
}

Results OpRequest::submit(Builder& b) {
  return b.op(op_, inputs_, std::move(attrs_));
}

}  // namespace plait
