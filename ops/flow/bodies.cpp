#include "ops/flow/bodies.h"

#include <algorithm>

#include "ir/op.h"
#include "ir/shape_context.h"
#include "ops/flow/stacking.h"

namespace plait {
namespace {

// Each pass over a body repeats the passes of the loops inside it. So only the innermost few
// levels of a nest get more than one, which keeps inference linear in its depth.
constexpr int kMaxPasses = 8;
constexpr int kMaxRepeatedLevels = 3;

int loop_levels(const Graph& graph) {
  int levels = 0;
  for (const Node& node : graph.nodes) {
    if (!node.op->has_bodies()) continue;
    const bool is_loop = node.op->is(op::Loop) || node.op->is(op::Scan);
    for (const AttributeSpec& attribute : node.op->signature.attributes) {
      if (attribute.kind != AttributeKind::Graph) continue;
      levels = std::max(levels, is_loop + loop_levels(body_of(node.attrs, attribute.name)));
    }
  }
  return levels;
}

Type without_shape(Type type) {
  type.shape.reset();
  return type;
}

bool says_the_same(const Type& a, const Type& b) {
  if (a.dtype != b.dtype || a.kind != b.kind || a.optional != b.optional) return false;
  if (!a.shape || !b.shape) return !a.shape && !b.shape;
  return std::ranges::equal(*a.shape, *b.shape, [](const Dim& x, const Dim& y) {
    return x == y || (x.is_unknown() && y.is_unknown());
  });
}

// Joins what an iteration gives into what the next takes. False if that changes nothing.
bool widen(IterationFacts& facts, Carried carried) {
  bool changed = false;
  for (int i = 0; i < carried.count; ++i) {
    Fact& taken = facts.inputs[carried.first_input + i];
    const Fact& given = facts.outputs[carried.first_output + i];
    require(may_agree(taken, given), "carried value {} enters the body as {}, but leaves it as {}",
            i, static_cast<const Type&>(taken), static_cast<const Type&>(given));
    const Fact joined = either(taken, given);
    changed |=
        !says_the_same(joined, taken) || is_empty_sequence(joined) != is_empty_sequence(taken);
    taken = joined;
  }
  return changed;
}

// The sizes that inference gives, else those that the file declares, else 0.
Shape shape_of_absent_item(const Fact& inferred, const std::optional<Type>& declared) {
  const Dims hinted = declared && declared->shape ? *declared->shape : Dims();
  const Dims& dims = inferred.shape ? *inferred.shape : hinted;
  Shape shape;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const bool use_hint = !dims[axis].is_constant() && hinted.size() == dims.size();
    const Dim& size = use_hint ? hinted[axis] : dims[axis];
    shape.push_back(size.is_constant() ? size.value() : 0);
  }
  return shape;
}

}  // namespace

std::vector<Fact> input_facts(const ShapeContext& c, int begin, int end) {
  std::vector<Fact> facts;
  for (int i = begin; i < end; ++i) facts.push_back(c.input(i));
  return facts;
}

std::vector<Tensor> input_tensors(const KernelContext& c, int begin, int end) {
  std::vector<Tensor> tensors;
  for (int i = begin; i < end; ++i) tensors.push_back(c.input(i));
  return tensors;
}

void set_outputs(KernelContext& c, std::vector<Tensor> tensors) {
  for (int i = 0; i < std::ssize(tensors); ++i) c.set_output(i, std::move(tensors[i]));
}

Fact either(const Fact& a, const Fact& b) {
  if (a.kind == b.kind && is_empty_sequence(a)) return b;
  if (a.kind == b.kind && is_empty_sequence(b)) return a;
  return join(a, b);
}

bool may_agree(const Type& a, const Type& b) {
  if (a.dtype == DType::Undefined || b.dtype == DType::Undefined) return true;
  return a.dtype == b.dtype && (a.kind == b.kind || a.kind == Kind::None || b.kind == Kind::None);
}

std::vector<Fact> body_outputs(const ShapeContext& c, AttributeName name,
                               std::vector<Fact> arguments, Faults faults) {
  const Graph& body = body_of(c.attrs(), name);
  const size_t formals = body.inputs.size() - captures_of(c).size();
  require(arguments.size() == formals, "{} needs {} inputs, but has {}", name, arguments.size(),
          formals);
  for (size_t i = 0; i < formals; ++i) {
    const Type& formal = body.fact(body.inputs[i].value);
    require(may_agree(formal, arguments[i]), "input {} of {} is {}, but gets {}", i, name, formal,
            static_cast<const Type&>(arguments[i]));
  }
  for (const Fact* capture : captures_of(c)) arguments.push_back(*capture);
  std::vector<Fact> outputs = infer_body(body, std::move(arguments), faults);
  // Past a deferred fault even element types may be open. The body was built with them.
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].dtype != DType::Undefined) continue;
    outputs[i] = without_shape(body.fact(body.outputs[i].value));
  }
  return outputs;
}

IterationFacts settle_iterations(const ShapeContext& c, std::vector<Fact> first, Carried carried) {
  IterationFacts facts{std::move(first), {}};
  const auto carried_inputs = std::span(facts.inputs).subspan(carried.first_input, carried.count);
  // Contents seldom last, and without them most loops settle in one pass.
  for (Fact& fact : carried_inputs) {
    if (!is_empty_sequence(fact)) fact = Type(fact);
  }
  const int passes = loop_levels(c.attrs()[attr::body]) < kMaxRepeatedLevels ? kMaxPasses : 1;
  for (int pass = 0; pass < passes; ++pass) {
    facts.outputs = body_outputs(c, attr::body, facts.inputs, Faults::Defer);
    if (!widen(facts, carried)) return facts;
  }
  for (Fact& fact : carried_inputs) fact = without_shape(fact);
  for (Fact& fact : facts.outputs) fact = without_shape(fact);
  return facts;
}

Fact final_fact(const IterationFacts& facts, Carried carried, int i) {
  Fact fact = facts.inputs[carried.first_input + i];
  // ONNX lets a value enter as an optional and leave as what that holds.
  fact.optional = facts.outputs[carried.first_output + i].optional;
  return fact;
}

ScannedOutputs::ScannedOutputs(const KernelContext& c, int first)
    : context_(c),
      body_(c.attrs()[attr::body]),
      first_(first),
      items_(body_.outputs.size() - first) {}

void ScannedOutputs::add(std::vector<Tensor>& outputs) {
  for (int i = 0; i < count(); ++i) items_[i].push_back(std::move(outputs[first_ + i]));
  outputs.resize(first_);
}

void ScannedOutputs::shape_without_running(std::vector<Fact> arguments) {
  if (count() == 0) return;
  for (const Tensor* capture : captures_of(context_))
    arguments.push_back(fact_of(capture->to_host()));
  inferred_ = infer_body(body_, std::move(arguments), Faults::Defer);
}

Tensor ScannedOutputs::stacked(int i, int64_t axis, bool reversed) {
  std::vector<Tensor> items = std::move(items_[i]);
  if (reversed) std::ranges::reverse(items);
  if (!items.empty()) return stack(items, axis);

  const Graph::Output& output = body_.outputs[first_ + i];
  const Fact& built = body_.fact(output.value);
  const Fact& inferred = inferred_[first_ + i].shape ? inferred_[first_ + i] : built;
  Shape shape = shape_of_absent_item(inferred, output.declared);
  shape.insert(shape.begin() + normalize_axis(axis, std::ssize(shape) + 1), 0);
  const bool use_hint = inferred.dtype == DType::Undefined && output.declared;
  return {use_hint ? output.declared->dtype : inferred.dtype, std::move(shape)};
}

}  // namespace plait
