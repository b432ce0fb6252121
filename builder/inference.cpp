#include "builder/inference.h"

#include <algorithm>

#include "base/memory.h"
#include "builder/scope.h"
#include "ir/convert.h"
#include "ir/kernel_context.h"
#include "ir/shape_context.h"
#include "plait/op/node.h"
#include "plait/op/shape_context.h"

namespace plait {
namespace {

// A node with more input than this is not evaluated during inference, however small its output.
constexpr int64_t kMaxEvaluatedInput = 4096;
// Much of the work on axes is quadratic in their number.
constexpr size_t kMaxRank = 1024;

void check_rank(const Type& type, std::string_view subject) {
  if (!type.shape) return;
  require(type.shape->size() <= kMaxRank, "{} has {} axes, and the limit is {}", subject,
          type.shape->size(), kMaxRank);
}

void check_input_types(const Node& node, std::span<const Fact* const> inputs) {
  const Signature& signature = node.op->signature;
  const Fact* shared = nullptr;
  for (size_t i = 0; i + node.captures < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const Parameter& parameter = signature.input(i);
    const Type& type = *inputs[i];
    check_rank(type, "an input");
    const TypeSet& allowed = parameter.types ? *parameter.types : signature.shared;
    require(allowed.allows(type), "input '{}' must be of type {}, got {}", parameter.name,
            allowed.text, type);
    if (parameter.types || type.dtype == DType::Undefined) continue;
    if (!shared) shared = inputs[i];
    require(shared->dtype == type.dtype, "the inputs need one element type, got {} and {}",
            static_cast<const Type&>(*shared), type);
  }
}

// A composite's outputs are those of its decomposition, built in a graph that is thrown away.
void infer_by_decomposition(const Node& node, std::span<const Fact* const> inputs,
                            std::vector<Fact>& outputs) {
  Builder b;
  Scope& scope = Scope::of(b);
  scope.inference_only = true;
  OpCall call{node.attrs, {}, static_cast<int>(outputs.size())};
  for (const Fact* input : inputs)
    call.inputs.push_back(input ? scope.add_input("", *input) : Value());
  const Results results = node.op->decomposition(b, call);
  require(results.size() >= outputs.size(), "gives {} outputs, not {}", results.size(),
          outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (results[i]) outputs[i] = fact_of(results[i]);
  }
}

bool is_small(const Fact& fact, int64_t limit) {
  return fact.has_static_shape() && provably_le(product(*fact.shape), limit);
}

Tensor integer_tensor(const Fact& fact, const Ints& values) {
  return Tensor(to_shape(*fact.shape), values).astype(fact.dtype);
}

// An op that only moves elements moves expressions the same way. So its kernel runs on the
// elements' positions in a table, and the result is looked up there.
void follow_moved_elements(const Node& node, std::span<const Fact* const> inputs,
                           std::vector<Fact>& outputs) {
  const DType dtype = outputs[0].dtype;
  if (dtype != DType::Int64 && dtype != DType::Int32) return;
  Dims table{0};  // what a kernel fills in, as Pad and Trilu do
  std::vector<Fact> stand_ins(inputs.size());
  std::vector<const Fact*> pointers(inputs.begin(), inputs.end());
  bool any_known = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || node.op->signature.input(i).types) continue;
    const std::optional<Dims> elements = inputs[i]->symbolic_elements();
    if (!elements) return;
    any_known |= inputs[i]->value || inputs[i]->elements;
    Ints positions;
    for (const Dim& element : *elements) {
      positions.push_back(std::ssize(table));
      table.push_back(element);
    }
    stand_ins[i] = fact_of(integer_tensor(*inputs[i], positions));
    pointers[i] = &stand_ins[i];
  }
  if (!any_known || !inputs_are_known(node, pointers)) return;
  const std::vector<Tensor> moved = evaluate(node, pointers, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    Dims& elements = outputs[i].elements.emplace();
    for (const int64_t position : to_ints(moved[i])) elements.push_back(table.at(position));
  }
}

void track_contents(const Node& node, std::span<const Fact* const> inputs,
                    std::vector<Fact>& outputs) {
  const Op& op = *node.op;
  const auto worth_tracking = [](const Fact& output) {
    return !output.value && is_small(output, kMaxTrackedElements);
  };
  if (!can_evaluate(op) || !std::ranges::all_of(outputs, worth_tracking)) return;
  if (inputs_are_known(node, inputs)) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_read = inputs[i] && !op.reads_only_shape_of(i);
      if (is_read && !is_small(*inputs[i], kMaxEvaluatedInput)) return;
    }
    std::vector<Tensor> values = evaluate(node, inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = fact_of(values[i]);
  } else if (op.has(Trait::MovesElements) || op.has(Trait::View)) {
    follow_moved_elements(node, inputs, outputs);
  }
}

void check_shape(const Fact& output) {
  if (!output.shape) return;
  check_rank(output, "the output");
  const auto negative = [](const Dim& dim) { return dim.is_constant() && dim.value() < 0; };
  require(std::ranges::none_of(*output.shape, negative), "the output would have the shape {}",
          *output.shape);
}

// Where the inputs' types are known, a shape rule that ran to its end has left none open.
void check_output_types(const Node& node, std::span<const Fact* const> inputs,
                        std::span<const Fact> outputs) {
  const auto untyped = [](const Fact* input) { return input && input->dtype == DType::Undefined; };
  if (node.op->has_bodies() || std::ranges::any_of(inputs, untyped)) return;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = node.op->signature.output(i).name;
    require(!outputs[i].is_tensor() || outputs[i].dtype != DType::Undefined,
            "the signature leaves the type of output '{}' open: name one there, as in "
            "'{}[float32]', or set it in the shape rule",
            name, name);
  }
}

// Elements that are all numbers become the value; those that say nothing are dropped.
void settle_contents(Fact& fact) {
  // A sequence has elements only to say that it is empty.
  if (!fact.elements || fact.kind == Kind::Sequence) return;
  const bool fits = fact.has_static_shape() && product(*fact.shape) == fact.elements->size();
  if (fits && !fact.value && is_static(*fact.elements)) {
    fact.value = integer_tensor(fact, to_shape(*fact.elements));
  }
  if (!fits || fact.value || std::ranges::all_of(*fact.elements, &Dim::is_unknown)) {
    fact.elements.reset();
  }
}

std::vector<Fact> output_facts(const Node& node, std::span<const Fact* const> inputs) {
  check_input_types(node, inputs);
  std::vector<Fact> outputs = facts_from_signature(node, inputs);
  const auto untyped = [](const Fact* input) {
    return input && input->dtype == DType::Undefined && input->kind == Kind::Tensor;
  };
  if (!node.op->has_bodies() && std::ranges::any_of(inputs, untyped)) return outputs;
  try {
    if (node.op->shape_rule) {
      ShapeCall context(node.attrs, inputs, node.captures, outputs);
      node.op->shape_rule(context);
      check_output_types(node, inputs, outputs);
    } else {
      infer_by_decomposition(node, inputs, outputs);
    }
  } catch (const NotYetKnown&) {
    // The outputs stay open until run time.
  }
  for (const Fact& output : outputs) check_shape(output);
  std::ranges::for_each(outputs, settle_contents);
  track_contents(node, inputs, outputs);
  std::ranges::for_each(outputs, settle_contents);
  return outputs;
}

}  // namespace

std::vector<Fact> facts_from_signature(const Node& node, std::span<const Fact* const> inputs) {
  const Signature& signature = node.op->signature;
  Type shared{signature.shared.only_dtype()};
  for (size_t i = 0; i + node.captures < inputs.size() && shared.dtype == DType::Undefined; ++i) {
    if (!inputs[i] || signature.input(i).types) continue;
    shared.dtype = inputs[i]->dtype;
    if (signature.shared.others) shared = {shared.dtype, {}, inputs[i]->kind, inputs[i]->optional};
  }
  std::vector<Fact> facts(node.outputs.size(), shared);
  for (size_t i = 0; i < facts.size(); ++i) {
    const std::optional<TypeSet>& types = signature.output(i).types;
    if (!types) continue;
    if (types->sequences && !types->others) {
      facts[i].kind = Kind::Sequence;
    } else {
      facts[i] = Type{types->only_dtype()};
    }
  }
  return facts;
}

std::vector<Fact> infer(const Node& node, std::span<const Fact* const> inputs) {
  try {
    return with_memory_errors([&] { return output_facts(node, inputs); });
  } catch (const Error& error) {
    fail("{}: {}", describe(node), error.what());
  }
}

std::vector<Fact> infer_body(const Graph& body, std::vector<Fact> inputs, Faults faults) {
  require(inputs.size() == body.inputs.size(), "the body takes {} inputs, but gets {}",
          body.inputs.size(), inputs.size());
  std::vector<Fact> facts(body.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) facts[body.inputs[i].value] = std::move(inputs[i]);
  const std::vector<bool> live = live_nodes(body);
  std::vector<const Fact*> arguments;
  for (size_t n = 0; n < body.nodes.size(); ++n) {
    if (!live[n]) continue;
    const Node& node = body.nodes[n];
    arguments.clear();
    for (const ValueId id : node.inputs) arguments.push_back(id == kAbsent ? nullptr : &facts[id]);
    std::vector<Fact> results;
    try {
      results = infer(node, arguments);
    } catch (const Error&) {
      if (faults == Faults::Raise) throw;
      results = facts_from_signature(node, arguments);
    }
    for (size_t i = 0; i < results.size(); ++i) facts[node.outputs[i]] = std::move(results[i]);
  }
  std::vector<Fact> outputs;
  for (const Graph::Output& output : body.outputs) outputs.push_back(facts[output.value]);
  return outputs;
}

bool can_evaluate(const Op& op) {
  return op.reference_kernel && !op.has_bodies() && !op.has(Trait::Random);
}

bool inputs_are_known(const Node& node, std::span<const Fact* const> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || inputs[i]->value) continue;
    if (!node.op->reads_only_shape_of(i) || !inputs[i]->has_static_shape()) return false;
  }
  return true;
}

std::vector<Tensor> evaluate(const Node& node, std::span<const Fact* const> inputs,
                             std::span<const Fact> outputs) {
  if (node.op->has(Trait::View) && inputs[0]->value && outputs[0].has_static_shape() &&
      outputs[0].dtype == inputs[0]->dtype) {
    return {inputs[0]->value->reshaped(to_shape(*outputs[0].shape))};
  }
  std::vector<Tensor> shapes_only(inputs.size()), results(outputs.size());
  std::vector<const Tensor*> arguments(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const Fact& input = *inputs[i];
    if (!input.value) shapes_only[i] = Tensor::borrow(input.dtype, to_shape(*input.shape), nullptr);
    arguments[i] = input.value ? &*input.value : &shapes_only[i];
  }
  const bool makes_outputs = node.op->has(Trait::MakesOutputs);
  bool has_work = makes_outputs;
  std::vector<Tensor*> targets;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Fact& output = outputs[i];
    if (!makes_outputs) {
      require(output.has_static_shape(), "the shape of output {} is not known", i);
      results[i] = Tensor::uninitialized(output.dtype, to_shape(*output.shape));
      has_work |= results[i].size() > 0;
    } else if (output.is_tensor() && output.dtype != DType::Undefined) {
      results[i] = Tensor::borrow(output.dtype, {0}, nullptr);  // tells the kernel the type
    }
    targets.push_back(&results[i]);
  }
  KernelCall context(node.attrs, arguments, node.captures, targets, nullptr);
  if (has_work) run_reference(*node.op, context);
  return results;
}

}  // namespace plait
