// Computing before the run what does not depend on the data: constants and sizes.
#include <algorithm>

#include "builder/scope.h"
#include "patterns/folding_allowance.h"
#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

// A result is stored if it has at most this many elements, or at most kMaxGrowth times as many as
// its inputs. Beyond that, making it in each run is cheaper than keeping it.
constexpr int64_t kMaxCreatedElements = int64_t{1} << 18;
constexpr int64_t kMaxGrowth = 2;
// In a run a chain of updates shares one buffer, whereas folding copies it for each of them.
constexpr int64_t kMaxUpdatedElements = int64_t{1} << 14;

std::vector<const Fact*> input_facts(const NodeRef& node) {
  std::vector<const Fact*> facts;
  for (const Value& input : node.inputs()) facts.push_back(input ? &fact_of(input) : nullptr);
  return facts;
}

int64_t element_limit(const NodeRef& node, const std::vector<const Fact*>& inputs) {
  FoldingAllowance& allowance = FoldingAllowance::current();
  int64_t read = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || op_of(node).reads_only_shape_of(i)) continue;
    read += inputs[i]->value->size();
    allowance.note_read(*inputs[i]->value);
  }
  if (op_of(node).has(Trait::View)) return read;
  const int64_t worthwhile = op_of(node).has(Trait::UpdatesFirstInput)
                                 ? kMaxUpdatedElements
                                 : std::max(kMaxCreatedElements, kMaxGrowth * read);
  return std::min(worthwhile, allowance.elements_left());
}

// The node's results, unless they are too large or computing them fails. A fault is left for the
// run to report, since the node may lie in a branch that is never taken.
std::optional<std::vector<Tensor>> compute(const NodeRef& node) {
  const std::vector<const Fact*> inputs = input_facts(node);
  if (!can_evaluate(op_of(node)) || !inputs_are_known(node_of(node), inputs)) return std::nullopt;
  try {
    // The stored facts will not do: they are also what a node with a deferred fault gets.
    const std::vector<Fact> outputs = infer(node_of(node), inputs);
    const int64_t limit = element_limit(node, inputs);
    for (const Fact& output : outputs) {
      if (!output.is_tensor()) return std::nullopt;
      if (output.has_static_shape() && product(to_shape(*output.shape)) > limit)
        return std::nullopt;
    }
    std::vector<Tensor> results = evaluate(node_of(node), inputs, outputs);
    const auto is_too_large = [&](const Tensor& result) { return result.size() > limit; };
    if (std::ranges::any_of(results, is_too_large)) return std::nullopt;
    for (const Tensor& result : results) {
      if (!op_of(node).has(Trait::View)) FoldingAllowance::current().note_made(result);
    }
    return results;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Replacement computed_constants(Rewriter& b, const NodeRef& node) {
  const auto tensors = compute(node);
  if (!tensors) return std::nullopt;
  Results constants;
  for (const Tensor& tensor : *tensors) constants.push_back(b.constant(tensor));
  return constants;
}

bool widens_weights(const NodeRef& node) {
  if (node.is(op::DequantizeLinear)) return true;
  return node.is(op::Cast) && size_of(node.output().dtype()) > size_of(node.input(0).dtype()) &&
         is_float(node.input(0).dtype());
}

bool is_known_tensor(const Value& value) {
  return value && fact_of(value).is_tensor() && known_value(value);
}

Replacement fold_constants(Rewriter& b, const NodeRef& node) {
  if (node.is(op::Constant)) return std::nullopt;
  const std::vector<Value> outputs = node.outputs();
  if (std::ranges::all_of(outputs, is_known_tensor)) {
    Results constants;
    for (const Value& output : outputs) constants.push_back(b.constant(*known_value(output)));
    return constants;
  }
  return widens_weights(node) ? std::nullopt : computed_constants(b, node);
}

// Only what DimValues itself can be. A value of another type or rank would need a Cast or a
// Reshape after it, which would be folded again without end.
bool is_list_of_sizes(const Value& value) {
  const Fact& fact = fact_of(value);
  if (!fact.is_tensor() || fact.dtype != DType::Int64) return false;
  if (!fact.shape || fact.shape->size() > 1) return false;
  const auto elements = fact.symbolic_elements();
  return elements && std::ranges::none_of(*elements, &Dim::is_unknown);
}

// Concat(Unsqueeze(Gather(Shape(x), 0)), [12, 64]) -> DimValues([batch, 12, 64]).
Replacement fold_shapes(Rewriter& b, const NodeRef& node) {
  if (is_any_of(node, {op::Constant, op::DimValues})) return std::nullopt;
  const std::vector<Value> outputs = node.outputs();
  if (!std::ranges::all_of(outputs, is_list_of_sizes) ||
      std::ranges::all_of(outputs, known_value)) {
    return std::nullopt;
  }
  Results sizes;
  for (const Value& output : outputs) {
    const Dims elements = *fact_of(output).symbolic_elements();
    sizes.push_back(Scope::of(b).dim_values(elements, output.rank() == 0));
  }
  return sizes;
}

// Reads sizes from what a Transpose was given, so that none runs for its shape alone.
Replacement read_sizes_before_transposes(Rewriter& b, const NodeRef& node) {
  std::vector<Value> sources = node.inputs();
  Ints axes = node.attrs()[attr::axes];
  for (size_t i = 0; i < sources.size(); ++i) {
    const std::optional<NodeRef> transpose = producer(sources[i], op::Transpose);
    if (!transpose) continue;
    axes[i] = permutation_of(*transpose)[normalize_axis(axes[i], sources[i].rank())];
    sources[i] = transpose->input(0);
  }
  if (sources == node.inputs()) return std::nullopt;
  return Scope::of(b).add(op_of(node), sources, Attributes(node.attrs()).set(attr::axes, axes));
}

Replacement widen_weights(Rewriter& b, const NodeRef& node) {
  return widens_weights(node) ? computed_constants(b, node) : std::nullopt;
}

}  // namespace

void add_folding_patterns(PatternSet& set) {
  set.push_back({"fold-constants", {}, fold_constants});
  set.push_back({std::string(kWidenWeights), {op::Cast, op::DequantizeLinear}, widen_weights});
  set.push_back({"fold-shapes", {}, fold_shapes});
  set.push_back({"fold-shapes", {op::DimValues}, read_sizes_before_transposes});
}

}  // namespace plait
