#include "autodiff/reverse_pass.h"

#include <algorithm>
#include <ranges>

#include "autodiff/pull_back.h"
#include "builder/scope.h"
#include "ops/differentiate_parts.h"

namespace plait {
namespace {

int node_count(const Scope& scope) {
  return static_cast<int>(scope.graph.nodes.size());
}

bool may_be_gradient_of(const Type& gradient, const Type& value) {
  if (gradient.dtype != value.dtype || gradient.kind != value.kind) return false;
  return !gradient.shape || !value.shape || may_equal(*gradient.shape, *value.shape);
}

}  // namespace

// One application of a rule. What the rule does takes effect on commit(), so that one which gives
// up halfway leaves no trace.
class ReversePass::Step : public RuleContext {
 public:
  Step(ReversePass& pass, const NodeRef& node) : pass_(pass), node_(node) {}

  const NodeRef& node() const override { return node_; }
  bool has_output_grad(int i) const override {
    return i < output_count() && pass_.gradients_.contains(node_of(node_).outputs[i]);
  }
  Value output_grad(int i) override { return pass_.gradient_or_zeros(output(i)); }
  bool wants(int i) const override {
    return i < input_count() && pass_.active_.contains(node_of(node_).inputs[i]);
  }

  void set(int i, const Value& gradient) override {
    if (!wants(i)) return;
    require(may_be_gradient_of(gradient.type(), input(i).type()),
            "its rule gave a gradient of type {} for input {}, which is {}", gradient.type(), i,
            input(i).type());
    Value& sum = sum_for(i);
    sum = sum ? sum_of_gradients(pass_.b_, sum, gradient) : gradient;
  }
  Value take(int i) override { return wants(i) ? std::exchange(sum_for(i), Value()) : Value(); }

  Results add_expansion(const std::function<Results()>& add_nodes) override {
    return pass_.add_expansion(node_, add_nodes);
  }

  void commit() {
    for (const auto& [value, sum] : sums_) {
      pass_.gradients_.erase(value);
      if (sum) pass_.gradients_.emplace(value, sum);
    }
  }

 private:
  Value& sum_for(int i) {
    const auto [entry, is_new] = sums_.try_emplace(node_of(node_).inputs[i]);
    if (is_new) entry->second = pass_.gradient(input(i));
    return entry->second;
  }

  ReversePass& pass_;
  const NodeRef& node_;
  std::unordered_map<ValueId, Value> sums_;
};

ReversePass::ReversePass(Builder b, const std::vector<Value>& wrt, int first_node)
    : b_(std::move(b)),
      scope_(Scope::of(b_)),
      first_node_(first_node),
      end_node_(node_count(scope_)) {
  for (const Value& value : wrt) active_.insert(scope_.resolve(value));
  mark_active(first_node_, end_node_);
}

void ReversePass::seed(const Value& value, const Value& gradient) {
  const ValueId id = scope_.resolve(value);
  if (!active_.contains(id)) return;
  const Value earlier = this->gradient(value);
  gradients_[id] = earlier ? sum_of_gradients(b_, earlier, gradient) : gradient;
}

void ReversePass::run(Unknowns unknowns) {
  sweep(first_node_, end_node_, unknowns);
  while (!overwriting_slices_.empty()) {
    join_overwriting_slices(overwriting_slices_.begin()->first, unknowns);
  }
}

Value ReversePass::gradient(const Value& value) {
  const auto entry = gradients_.find(scope_.resolve(value));
  if (entry == gradients_.end()) return {};
  // A gradient has its value's shape, though inference may not see it. Saying so is free at run
  // time, and lets the next rule work with what is known of the value.
  Value& sum = entry->second;
  const Fact& fact = fact_of(value);
  if (fact.is_tensor() && fact.shape && sum.type().shape != fact.shape) {
    sum = reshape_to(b_, sum, *fact.shape);
  }
  return sum;
}

Value ReversePass::gradient_or_zeros(const Value& value) {
  const Value sum = gradient(value);
  return sum ? sum : zero_gradient_for(b_, value);
}

void ReversePass::mark_active(int begin, int end) {
  for (int index = begin; index < end; ++index) {
    const Node& node = scope_.graph.nodes[index];
    bool reads_active = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      reads_active |= active_.contains(node.inputs[i]) && !node.op->reads_only_shape_of(i);
    }
    if (!reads_active || blocks_gradients(*node.op)) continue;
    for (const ValueId output : node.outputs) {
      if (is_differentiable(scope_.graph.fact(output))) active_.insert(output);
    }
  }
}

void ReversePass::sweep(int begin, int end, Unknowns unknowns) {
  const auto has_sum = [&](ValueId value) { return gradients_.contains(value); };
  const auto is_active = [&](ValueId value) { return active_.contains(value); };
  for (int index = end - 1; index >= begin; --index) {
    const Node& node = scope_.graph.nodes[index];
    for (const ValueId output : node.outputs) join_overwriting_slices(output, unknowns);
    if (std::ranges::none_of(node.outputs, has_sum)) continue;
    if (std::ranges::none_of(node.inputs, is_active) || blocks_gradients(*node.op)) continue;
    const NodeRef ref = scope_.node(index);
    if (ref.is(op::DynamicSlice) && node.attrs[attr::no_overlap]) {
      overwriting_slices_[node.inputs[0]].push_back(ref);
    } else {
      differentiate(ref, unknowns);
    }
  }
}

// Under no_overlap, the slices of one value write their gradients into one tensor, where the slice
// built last wins. So they wait for each other, and only then join the value's other readers.
void ReversePass::join_overwriting_slices(ValueId value, Unknowns unknowns) {
  const auto slices = overwriting_slices_.extract(value);
  if (!slices) return;
  const auto others = gradients_.extract(value);
  for (const NodeRef& slice : std::views::reverse(slices.mapped())) differentiate(slice, unknowns);
  if (others) seed(scope_.value(value), others.mapped());
}

void ReversePass::differentiate(const NodeRef& node, Unknowns unknowns) {
  try {
    apply_rule(node);
  } catch (const NotYetKnown&) {
    if (unknowns == Unknowns::Throw) throw;
    Step step(*this, node);
    defer_gradient(b_, step);
    step.commit();
  } catch (const Error& error) {
    fail("cannot differentiate {}: {}", describe(node_of(node)), error.what());
  }
}

void ReversePass::apply_rule(const NodeRef& node) {
  const Op& op = op_of(node);
  StructuralRule structural = control_flow_rule(op);
  if (!structural) structural = container_rule(op);
  if (op.gradient_rule || structural) {
    try {
      Step step(*this, node);
      op.gradient_rule ? op.gradient_rule(b_, step) : structural(b_, step);
      return step.commit();
    } catch (const DifferentiateParts&) {
      // The op's parts follow.
    }
  }

  const Expander expand = expander_of(op);
  require(expand != nullptr, "the op has no gradient");
  const int begin = node_count(scope_);
  const Results expansion = add_expansion(node, [&] { return expand(b_, node); });
  const int end = node_count(scope_);
  mark_active(begin, end);
  for (size_t i = 0; i < node_of(node).outputs.size(); ++i) {
    if (const Value sum = gradient(node.output(i))) seed(expansion[i], sum);
  }
  sweep(begin, end, Unknowns::Defer);
}

Results ReversePass::add_expansion(const NodeRef& node, const std::function<Results()>& add_nodes) {
  Expansion expansion{.node = Scope::index_of(node), .begin = node_count(scope_)};
  const Results results = add_nodes();
  expansion.end = node_count(scope_);
  for (size_t i = 0; i < node_of(node).outputs.size(); ++i) {
    expansion.outputs.push_back(scope_.resolve(results[i]));
  }
  expansions_.push_back(std::move(expansion));
  return results;
}

bool has_gradient(const Op& op) {
  if (op.gradient_rule || control_flow_rule(op) || container_rule(op)) return true;
  return op.no_gradient_reason.empty() && expander_of(op) != nullptr;
}

bool blocks_gradients(const Op& op) {
  return !op.no_gradient_reason.empty() && !has_gradient(op);
}

}  // namespace plait
