// Loop. Its body is (iteration, condition, carried...) -> (condition, carried..., scanned...).
#include <limits>

#include "ops/flow/bodies.h"
#include "ops/flow/families.h"
#include "ops/flow/stacking.h"
#include "ops/op_kit.h"
#include "ops/tensor/indices.h"

namespace plait {
namespace {

/// The body's inputs are in the same places, with the iteration for the trip count.
enum Input { kTripCount, kCondition, kFirstCarried };

template <class Context>
Carried carried_values(const Context& c) {
  return {
      .first_input = kFirstCarried, .first_output = 1, .count = c.input_count() - kFirstCarried};
}

// A trip count alone makes a "for" loop, which by ONNX's rules ignores what the body says. With
// neither input, the body's condition is the only way to end.
template <class Context>
bool obeys_condition(const Context& c) {
  return c.has_input(kCondition) || !c.has_input(kTripCount);
}

// The iteration and the condition are scalars, unless the body takes vectors of one element.
Shape shape_of_formal(const Graph& body, int input) {
  const std::optional<Dims>& shape = body.fact(body.inputs[input].value).shape;
  return shape && shape->size() == 1 ? Shape{1} : Shape{};
}

// The body runs only while the condition holds, so that is what it is always given.
Tensor true_condition(const Graph& body) {
  return {shape_of_formal(body, kCondition), {true}};
}

std::vector<Fact> counter_facts(const Graph& body) {
  return {Fact(DType::Int64, to_dims(shape_of_formal(body, kTripCount))),
          fact_of(true_condition(body))};
}

IterationFacts loop_facts(const ShapeContext& c) {
  const Graph& body = c.attrs()[attr::body];
  const Carried carried = carried_values(c);
  const size_t formals = body.inputs.size() - captures_of(c).size();
  require(formals == c.input_count(),
          "the body needs the iteration, the condition and {} carried values, but has {} inputs",
          carried.count, formals);
  require(std::ssize(body.outputs) > carried.count,
          "the body needs to give the condition and {} carried values, but has {} outputs",
          carried.count, body.outputs.size());
  std::vector<Fact> first = counter_facts(body);
  for (int i = kFirstCarried; i < c.input_count(); ++i) first.push_back(c.input(i));
  return settle_iterations(c, std::move(first), carried);
}

std::vector<Fact> loop_arguments(const ShapeContext& c, std::string_view /*body*/) {
  return loop_facts(c).inputs;
}

int loop_output_count(const ShapeContext& c) {
  return static_cast<int>(c.attrs()[attr::body].outputs.size()) - 1;
}

bool is_known_as(const Fact& condition, bool truth) {
  return condition.value && condition.value->item<bool>() == truth;
}

Dim iteration_count(const ShapeContext& c, const Fact& next_condition) {
  if (c.has_input(kCondition) && is_known_as(c.input(kCondition), false)) return 0;
  if (!c.has_input(kTripCount)) return Dim::unknown();
  const bool runs_in_full = !c.has_input(kCondition) || (is_known_as(c.input(kCondition), true) &&
                                                         is_known_as(next_condition, true));
  const std::optional<Dims> trips = c.input(kTripCount).symbolic_elements();
  return runs_in_full && trips ? max(trips->front(), 0) : Dim::unknown();
}

void loop_shape(ShapeContext& c) {
  if (c.has_input(kTripCount)) require_one_element(c, kTripCount, "trip_count");
  if (c.has_input(kCondition)) require_one_element(c, kCondition, "condition");
  const IterationFacts facts = loop_facts(c);
  require(c.output_count() <= loop_output_count(c), "needs {} outputs, but the body gives {}",
          c.output_count(), loop_output_count(c));
  const Type& condition = facts.outputs[0];
  require(may_agree(condition, {DType::Bool}) &&
              (!condition.shape || may_equal(product(*condition.shape), 1)),
          "the body's first output needs to be one bool, got {}", condition);
  require(c.has_input(kTripCount) || !is_known_as(facts.outputs[0], true) ||
              (c.has_input(kCondition) && !is_known_as(c.input(kCondition), true)),
          "the loop would never end: it has no trip count, and its condition stays true");

  const Carried carried = carried_values(c);
  const Dim iterations = iteration_count(c, facts.outputs[0]);
  for (int i = 0; i < c.output_count(); ++i) {
    c.output(i) = i < carried.count ? final_fact(facts, carried, i)
                                    : stacked_fact(facts.outputs[1 + i], iterations, 0);
  }
}

void loop_kernel(KernelContext& c) {
  const Graph& body = c.attrs()[attr::body];
  const int64_t trips =
      c.has_input(kTripCount) ? c.ints(kTripCount).at(0) : std::numeric_limits<int64_t>::max();
  const Tensor still_true = true_condition(body);
  const Shape iteration_shape = shape_of_formal(body, kTripCount);
  ScannedOutputs scanned(c, 1 + carried_values(c).count);

  // The condition, then the carried values. They are moved into the body, which updates them in
  // place.
  std::vector<Tensor> state = input_tensors(c, kFirstCarried, c.input_count());
  state.insert(state.begin(), c.has_input(kCondition) ? c.input(kCondition) : still_true);
  int64_t iteration = 0;
  const auto goes_on = [&] { return !obeys_condition(c) || state[0].to_host().item<bool>(); };
  for (; iteration < trips && goes_on(); ++iteration) {
    state[0] = still_true;
    state.insert(state.begin(), Tensor(iteration_shape, {iteration}));
    state = host_of(c).run_body(attr::body, std::move(state));
    scanned.add(state);
  }
  state.erase(state.begin());

  if (iteration == 0) {
    std::vector<Fact> arguments = counter_facts(body);
    for (const Tensor& value : state) arguments.emplace_back(type_of(value));
    scanned.shape_without_running(std::move(arguments));
  }
  for (int i = 0; i < scanned.count(); ++i) state.push_back(scanned.stacked(i, 0, false));
  set_outputs(c, std::move(state));
}

}  // namespace

void register_loop_op(OpRegistry& r) {
  as_op(r.define(op::Loop))
      .bodies(loop_arguments)
      .output_count(loop_output_count)
      .shape(loop_shape)
      .kernel(loop_kernel)
      .with(Trait::MakesOutputs);
}

}  // namespace plait
