// Call and If, which run one body once.
#include <algorithm>
#include <functional>

#include "ops/flow/bodies.h"
#include "ops/flow/families.h"
#include "ops/op_kit.h"
#include "ops/tensor/indices.h"

namespace plait {
namespace {

void set_output_facts(ShapeContext& c, std::vector<Fact> facts) {
  require(c.output_count() <= std::ssize(facts), "needs {} outputs, but the body gives {}",
          c.output_count(), facts.size());
  for (int i = 0; i < c.output_count(); ++i) c.output(i) = std::move(facts[i]);
}

std::vector<Fact> call_arguments(const ShapeContext& c, std::string_view /*body*/) {
  return input_facts(c, 0, c.input_count());
}

int call_output_count(const ShapeContext& c) {
  return static_cast<int>(c.attrs()[attr::callee].outputs.size());
}

void call_shape(ShapeContext& c) {
  const Graph& callee = c.attrs()[attr::callee];
  const int formals = static_cast<int>(callee.inputs.size() - captures_of(c).size());
  require(formals == c.input_count(), "the callee takes {} arguments, got {}", formals,
          c.input_count());
  for (int i = 0; i < formals; ++i) {
    const Type &formal = callee.fact(callee.inputs[i].value), &argument = c.input(i);
    if (!formal.shape || !argument.shape) continue;
    // The callee's symbols are its own, so only its numbers bind the caller.
    Dims needed = *formal.shape;
    std::ranges::replace_if(needed, std::not_fn(&Dim::is_constant), Dim::unknown());
    require(may_equal(needed, *argument.shape), "argument {} needs to be {}, got {}", i, formal,
            argument);
  }
  set_output_facts(c,
                   body_outputs(c, attr::callee, call_arguments(c, attr::callee), Faults::Raise));
}

void call_kernel(KernelContext& c) {
  set_outputs(c, host_of(c).run_body(attr::callee, input_tensors(c, 0, c.input_count())));
}

AttributeName branch_for(const Tensor& condition) {
  return condition.item<bool>() ? attr::then_branch : attr::else_branch;
}

std::vector<Fact> no_arguments(const ShapeContext&, std::string_view /*body*/) {
  return {};
}

int if_output_count(const ShapeContext& c) {
  const size_t count = c.attrs()[attr::then_branch].outputs.size();
  const size_t other = c.attrs()[attr::else_branch].outputs.size();
  require(count == other, "the branches need equally many outputs, got {} and {}", count, other);
  return static_cast<int>(count);
}

void if_shape(ShapeContext& c) {
  require_one_element(c, 0, "condition");
  const int count = if_output_count(c);
  if (c.knows_value(0)) {
    return set_output_facts(c, body_outputs(c, branch_for(c.value(0)), {}, Faults::Defer));
  }
  std::vector<Fact> facts = body_outputs(c, attr::then_branch, {}, Faults::Defer);
  const std::vector<Fact> others = body_outputs(c, attr::else_branch, {}, Faults::Defer);
  for (int i = 0; i < count; ++i) {
    const Type &one = facts[i], &other = others[i];
    require(may_agree(one, other), "output {} is {} in one branch and {} in the other", i, one,
            other);
    facts[i] = either(facts[i], others[i]);
  }
  set_output_facts(c, std::move(facts));
}

void if_kernel(KernelContext& c) {
  set_outputs(c, host_of(c).run_body(branch_for(c.input(0)), {}));
}

}  // namespace

void register_branching_ops(OpRegistry& r) {
  as_op(r.define(op::Call))
      .bodies(call_arguments)
      .output_count(call_output_count)
      .shape(call_shape)
      .kernel(call_kernel)
      .with(Trait::MakesOutputs);
  as_op(r.define(op::If))
      .bodies(no_arguments)
      .output_count(if_output_count)
      .shape(if_shape)
      .kernel(if_kernel)
      .with(Trait::MakesOutputs);
}

}  // namespace plait
