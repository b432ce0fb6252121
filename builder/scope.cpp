#include "builder/scope.h"

#include <algorithm>

#include "builder/replay.h"
#include "ir/dims.h"
#include "ir/shape_context.h"
#include "plait/op/node.h"
#include "plait/op/shape_context.h"

namespace plait {
namespace {

constexpr int kMaxOutputs = 1 << 20;

void check_input_count(const Signature& signature, const std::vector<Value>& inputs) {
  const std::vector<Parameter>& parameters = signature.inputs;
  const bool variadic = !parameters.empty() && parameters.back().variadic;
  require(variadic || inputs.size() <= parameters.size(), "takes at most {} inputs, got {}",
          parameters.size(), inputs.size());
  for (size_t i = 0; i < std::max(inputs.size(), parameters.size() - variadic); ++i) {
    const bool given = i < inputs.size() && inputs[i];
    require(given || signature.input(i).optional, "needs its input '{}'", signature.input(i).name);
  }
}

int count_outputs(const Node& node, std::span<const Fact* const> inputs, int requested) {
  const std::vector<Parameter>& outputs = node.op->signature.outputs;
  if (!outputs.back().variadic) {
    require(requested <= std::ssize(outputs), "has at most {} outputs, not {}", outputs.size(),
            requested);
    return std::max<int>(requested, std::ranges::count(outputs, false, &Parameter::optional));
  }
  int count = requested;
  if (node.op->output_count_rule) {
    try {
      count = node.op->output_count_rule(ShapeCall(node.attrs, inputs, node.captures, {}));
      require(requested <= count, "has {} outputs, not {}", count, requested);
    } catch (const Error&) {
      if (requested == 0) throw;
      count = requested;  // the shape rule has the last word
    }
  }
  require(0 < count && count <= kMaxOutputs, "needs from 1 to {} outputs, got {}", kMaxOutputs,
          count);
  return count;
}

Scope& root_of(Scope& scope) {
  return scope.parent ? root_of(*scope.parent) : scope;
}

}  // namespace

Scope& Scope::of(const Value& value) {
  require(static_cast<bool>(value), "the value is empty: it was not made by a Builder");
  return *value.scope_;
}

Value Scope::value(ValueId id) {
  Value handle;
  if (id == kAbsent) return handle;
  handle.scope_ = shared_from_this();
  handle.id_ = id;
  return handle;
}

ValueId Scope::add_value(Fact fact, int producer) {
  graph.values.push_back({std::move(fact), {}, producer});
  const auto id = static_cast<ValueId>(graph.values.size() - 1);
  note_symbols(id);
  return id;
}

void Scope::note_symbols(ValueId id) {
  const Fact& fact = graph.fact(id);
  if (!fact.shape || !fact.is_tensor()) return;
  for (int axis = 0; axis < std::ssize(*fact.shape); ++axis) {
    const Dim& dim = (*fact.shape)[axis];
    if (const std::string* name = symbol_name(dim)) {
      symbols_.try_emplace(*name, SymbolSource{id, axis});
    } else if (inference_only && !dim.is_constant()) {
      for (const std::string& part : symbols_of(dim))
        symbols_.try_emplace(part, SymbolSource{id, axis});
    }
  }
}

bool Scope::knows_symbols_of(const Dim& dim) const {
  const auto known = [&](const std::string& name) {
    const Scope* scope = this;
    while (scope && !scope->symbols_.contains(name)) scope = scope->parent.get();
    return scope != nullptr;
  };
  if (dim.is_constant()) return true;
  if (const std::string* name = symbol_name(dim)) return known(*name);
  return !dim.is_unknown() && std::ranges::all_of(symbols_of(dim), known);
}

// Every size in a stored type can be computed from the shapes of earlier values. One that cannot,
// because it depends on data or on a symbol inside a composite, becomes a symbol of its own.
void Scope::name_open_sizes(std::vector<Fact>& facts) const {
  std::vector<std::pair<Dim, Dim>> renamed;
  for (Fact& fact : facts) {
    for (size_t i = 0; fact.elements && !inference_only && i < fact.elements->size(); ++i) {
      if (!knows_symbols_of((*fact.elements)[i])) (*fact.elements)[i] = Dim::unknown();
    }
    if (!fact.shape) continue;
    for (Dim& dim : *fact.shape) {
      if (inference_only ? !dim.is_unknown() : knows_symbols_of(dim)) continue;
      if (!fact.is_tensor()) {
        dim = Dim::unknown();  // the items of a sequence may differ
        continue;
      }
      const auto seen = std::ranges::find(renamed, dim, &std::pair<Dim, Dim>::first);
      dim = seen != renamed.end() ? seen->second : renamed.emplace_back(dim, fresh_symbol()).second;
    }
  }
}

bool Scope::add_name(const std::string& name, ValueId id) {
  if (graph.names.try_emplace(name, id).first->second != id) return false;
  if (graph.values[id].name.empty()) graph.values[id].name = name;
  return true;
}

Value Scope::add_input(const std::string& name, Fact fact, std::optional<Tensor> fallback) {
  require(!graph.names.contains(name), "the name '{}' is taken", name);
  for (size_t axis = 0; fact.shape && axis < fact.shape->size(); ++axis) {
    Dim& dim = (*fact.shape)[axis];
    require(!dim.is_constant() || dim.value() >= 0,
            "input '{}' has the shape {}; name a size that varies, such as \"batch\"", name,
            *fact.shape);
    if (dim.is_unknown() && fact.is_tensor()) dim = fresh_symbol();
  }
  const ValueId id = add_value(std::move(fact), kNoNode);
  if (!name.empty()) add_name(name, id);
  graph.inputs.push_back({id, std::move(fallback)});
  last_closed_.reset();
  return value(id);
}

Value Scope::add_weight(const std::string& name, const Tensor& tensor) {
  if (parent) return parent->add_weight(name, tensor);
  require(!name.empty(), "a weight needs a name");
  require(tensor.kind() == Kind::Tensor, "weight '{}' must be a tensor, got {}", name, tensor);
  if (const auto taken = graph.names.find(name); taken != graph.names.end()) {
    // A graph that is called twice brings the same weights twice.
    const std::optional<Tensor>& held = graph.fact(taken->second).value;
    const bool same = held && held->raw() == tensor.raw() && held->shape() == tensor.shape();
    require(same, "the name '{}' is taken", name);
    return value(taken->second);
  }
  const ValueId id = add_value(fact_of(tensor), kNoNode);
  add_name(name, id);
  graph.weights.push_back(id);
  return value(id);
}

void Scope::add_output(const std::string& name, const Value& output, std::optional<Type> declared) {
  const ValueId id = resolve(output);
  // A body's outputs go by position, so their names need not be unique.
  const bool named = !name.empty() && add_name(name, id);
  require(named || parent || name.empty(), "the name '{}' is taken", name);
  graph.outputs.push_back({name, id, std::move(declared)});
  last_closed_.reset();
}

ValueId Scope::resolve(const Value& given) {
  if (&of(given) == this) return given.id_;
  require(parent != nullptr,
          "a value of type {} belongs to another builder, which does not enclose this one",
          given.type());
  const ValueId outer = parent->resolve(given);
  const auto [entry, is_new] = inner_of_outer_.try_emplace(outer, kAbsent);
  if (is_new) {
    entry->second = add_value(parent->graph.fact(outer), kNoNode);
    graph.values.back().name = parent->graph.values[outer].name;
    captures_.push_back({outer, entry->second});
  }
  return entry->second;
}

void Scope::adopt(Graph finished) {
  graph = std::move(finished);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) note_symbols(id);
}

// The graph as a body: `captured`, which holds at least its own captures, become its last inputs.
std::shared_ptr<const Graph> Scope::closed(const std::vector<Value>& captured) {
  const bool only_own = captured.size() == captures_.size();
  const auto is_own = [&](const Value& outer, const Capture& capture) {
    return outer == parent->value(capture.outer);
  };
  const bool reusable = only_own && std::ranges::equal(captured, captures_, is_own);
  if (reusable && last_closed_ && last_closed_->values.size() == graph.values.size()) {
    return last_closed_;
  }
  auto body = std::make_shared<Graph>(graph);
  for (const Value& outer : captured) {
    const auto own =
        &of(outer) == parent.get() ? inner_of_outer_.find(outer.id_) : inner_of_outer_.end();
    if (own != inner_of_outer_.end()) {
      body->inputs.push_back({own->second});
    } else {
      body->inputs.push_back({static_cast<ValueId>(body->values.size())});
      body->values.push_back({fact_of(outer)});
    }
  }
  if (reusable) last_closed_ = body;
  return body;
}

void Scope::close_bodies(Node& node, std::vector<Value>& inputs) {
  std::vector<std::pair<std::string, std::shared_ptr<Scope>>> bodies;
  for (const auto& [name, attribute] : node.attrs) {
    require(!std::holds_alternative<std::shared_ptr<const Graph>>(data_of(attribute)),
            "the body '{}' must be given as a Builder", name);
    const auto* body = std::get_if<std::shared_ptr<Scope>>(&data_of(attribute));
    if (body) bodies.emplace_back(name, *body);
  }
  std::vector<Value> captured;
  for (auto& [name, body] : bodies) {
    for (const Scope* scope = this; scope; scope = scope->parent.get()) {
      require(scope != body.get(), "a graph cannot be a body of one of its own nodes");
    }
    if (!body->parent) {
      // A graph that was built on its own is copied in, and its weights become this model's.
      Replay copy(body->graph, builder().subgraph(body->graph.name));
      copy.declare_inputs_and_weights();
      copy.copy_live();
      copy.declare_outputs_and_names();
      body = of(copy.target()).shared_from_this();
    }
    require(&root_of(*body) == &root_of(*this), "the body '{}' belongs to another builder", name);
    const auto earlier = static_cast<ptrdiff_t>(captured.size());
    for (const Capture& capture : body->captures_) {
      const Value outer = body->parent->value(capture.outer);
      if (!std::count(captured.begin(), captured.begin() + earlier, outer))
        captured.push_back(outer);
    }
  }
  for (const auto& [name, body] : bodies) {
    node.attrs.set(name, attribute_of(body->closed(captured)));
  }
  node.captures = static_cast<int>(captured.size());
  inputs.insert(inputs.end(), captured.begin(), captured.end());
}

Results Scope::add(const Op& op, const std::vector<Value>& given, const Attributes& attrs,
                   const NodeOptions& options) {
  Node node{.op = &op, .name = options.name};
  std::vector<const Fact*> input_facts;
  try {
    std::vector<Value> inputs = given;
    while (!inputs.empty() && !inputs.back()) inputs.pop_back();
    check_input_count(op.signature, inputs);
    node.attrs = op.signature.complete(attrs);
    if (op.has_bodies()) {
      // The inputs before a variadic one keep their places, ahead of the captures.
      const size_t fixed = std::ranges::count(op.signature.inputs, false, &Parameter::variadic);
      inputs.resize(std::max(inputs.size(), fixed));
      close_bodies(node, inputs);
    }
    for (const Value& input : inputs) {
      node.inputs.push_back(input ? resolve(input) : kAbsent);
      input_facts.push_back(input ? &graph.fact(node.inputs.back()) : nullptr);
    }
    node.outputs.resize(count_outputs(node, input_facts, options.outputs));
  } catch (const NotYetKnown& error) {
    throw NotYetKnown(message("{}: {}", describe(node), error.what()));
  } catch (const Error& error) {
    fail("{}: {}", describe(node), error.what());
  }

  std::vector<Fact> facts;
  try {
    facts = infer(node, input_facts);
  } catch (const Error&) {
    if (faults == Faults::Raise) throw;
    facts = facts_from_signature(node, input_facts);
  }
  name_open_sizes(facts);

  Results results;
  for (size_t i = 0; i < facts.size(); ++i) {
    node.outputs[i] = add_value(std::move(facts[i]), static_cast<int>(graph.nodes.size()));
    results.push_back(value(node.outputs[i]));
  }
  graph.nodes.push_back(std::move(node));
  return results;
}

Value Scope::dim_values(const Dims& dims, bool scalar) {
  if (is_static(dims)) {
    const Shape shape = scalar ? Shape{} : Shape{std::ssize(dims)};
    return add(registry().get(op::Constant), {}, {{attr::value, Tensor(shape, to_shape(dims))}});
  }
  if (inference_only) {
    Fact fact(DType::Int64, scalar ? Dims{} : Dims{dims.size()});
    fact.elements = dims;
    return value(add_value(std::move(fact), kNoNode));
  }
  // Sizes that an outer graph knows are computed there: once, and without keeping tensors alive.
  const auto known_outside = [&](const Dim& dim) {
    const auto from_formal = [&](const std::string& name) {
      const auto source = symbols_.find(name);
      const auto is_source = [&](const Graph::Input& input) {
        return input.value == source->second.value;
      };
      return source != symbols_.end() && std::ranges::any_of(graph.inputs, is_source);
    };
    return parent->knows_symbols_of(dim) && std::ranges::none_of(symbols_of(dim), from_formal);
  };
  if (parent && std::ranges::all_of(dims, known_outside)) return parent->dim_values(dims, scalar);

  Strings names;
  std::vector<Value> sources;
  Ints axes;
  const auto position_of = [&](const std::string& name) {
    const size_t position = std::ranges::find(names, name) - names.begin();
    if (position == names.size()) {
      Scope* scope = this;
      while (scope && !scope->symbols_.contains(name)) scope = scope->parent.get();
      if (!scope) throw NotYetKnown(message("no value has the size '{}' as a dimension", name));
      const SymbolSource source = scope->symbols_.at(name);
      names.push_back(name);
      sources.push_back(scope->value(source.value));
      axes.push_back(source.axis);
    }
    return Dim(message("d{}", position));
  };
  Dims expressions;
  for (const Dim& dim : dims) {
    if (dim.is_unknown()) throw NotYetKnown("a size is known only at run time");
    expressions.push_back(substitute(dim, position_of));
  }
  return add(
      registry().get(op::DimValues), sources,
      {{attr::values, attribute_of(expressions)}, {attr::axes, axes}, {attr::scalar, scalar}});
}

}  // namespace plait
