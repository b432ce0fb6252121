// Scan. Its body is (states..., slices...) -> (states..., scanned...).
#include "ops/flow/bodies.h"
#include "ops/flow/families.h"
#include "ops/flow/stacking.h"
#include "ops/op_kit.h"

namespace plait {
namespace {

// The attributes, checked, with an axis and a direction for each scanned input and output.
struct ScanLayout {
  ScanLayout(const Attributes& attrs, int input_count) {
    const int64_t inputs = attrs[attr::num_scan_inputs];
    require(inputs >= 1 && inputs <= input_count,
            "num_scan_inputs needs to be from 1 to {}, got {}", input_count, inputs);
    states = input_count - static_cast<int>(inputs);
    const int64_t outputs = std::ssize(attrs[attr::body].outputs) - states;
    require(outputs >= 0, "the body needs to give {} states, but has {} outputs", states,
            outputs + states);
    const auto list = [&](AttributeHandle<Ints> name, int64_t count) {
      Ints values = attrs.ints_or(name, Ints(count));
      require(std::ssize(values) == count, "{} needs {} entries, got {}", name, count, values);
      for (const int64_t value : values) {
        require(!name.ends_with("directions") || value == 0 || value == 1,
                "{} may hold only 0 and 1, got {}", name, values);
      }
      return values;
    };
    input_axes = list(attr::scan_input_axes, inputs);
    input_reversed = list(attr::scan_input_directions, inputs);
    output_axes = list(attr::scan_output_axes, outputs);
    output_reversed = list(attr::scan_output_directions, outputs);
  }

  Carried carried() const { return {.first_input = 0, .first_output = 0, .count = states}; }

  int states;
  Ints input_axes;
  Ints input_reversed;
  Ints output_axes;
  Ints output_reversed;
};

// Turns the facts of the node's inputs into those of its first iteration. Returns the step count.
Dim remove_scanned_axes(std::vector<Fact>& facts, const ScanLayout& layout) {
  Dim steps = Dim::unknown();
  for (size_t i = 0; i < layout.input_axes.size(); ++i) {
    Fact& fact = facts[layout.states + i];
    fact = Type(fact);
    if (!fact.shape) continue;
    const auto size =
        fact.shape->begin() + normalize_axis(layout.input_axes[i], std::ssize(*fact.shape));
    require(may_equal(steps, *size), "the scanned inputs need one length, got {} and {}", steps,
            *size);
    steps = unify(steps, *size);
    fact.shape->erase(size);
  }
  return steps;
}

std::vector<Fact> scan_arguments(const ShapeContext& c, std::string_view /*body*/) {
  const ScanLayout layout(c.attrs(), c.input_count());
  std::vector<Fact> first = input_facts(c, 0, c.input_count());
  remove_scanned_axes(first, layout);
  return settle_iterations(c, std::move(first), layout.carried()).inputs;
}

int scan_output_count(const ShapeContext& c) {
  return static_cast<int>(c.attrs()[attr::body].outputs.size());
}

void scan_shape(ShapeContext& c) {
  const ScanLayout layout(c.attrs(), c.input_count());
  require(c.output_count() <= scan_output_count(c), "needs {} outputs, but the body gives {}",
          c.output_count(), scan_output_count(c));
  std::vector<Fact> first = input_facts(c, 0, c.input_count());
  const Dim steps = remove_scanned_axes(first, layout);
  const IterationFacts facts = settle_iterations(c, std::move(first), layout.carried());
  for (int i = 0; i < c.output_count(); ++i) {
    c.output(i) = i < layout.states ? final_fact(facts, layout.carried(), i)
                                    : stacked_fact(facts.outputs[i], steps,
                                                   layout.output_axes[i - layout.states]);
  }
}

void scan_kernel(KernelContext& c) {
  const ScanLayout layout(c.attrs(), c.input_count());
  std::vector<Fact> first;
  for (int i = 0; i < c.input_count(); ++i) first.emplace_back(type_of(c.input(i)));
  const int64_t steps = remove_scanned_axes(first, layout).value();
  ScannedOutputs scanned(c, layout.states);
  if (steps == 0) scanned.shape_without_running(std::move(first));

  std::vector<Tensor> state = input_tensors(c, 0, layout.states);
  for (int64_t step = 0; step < steps; ++step) {
    for (int i = 0; i < std::ssize(layout.input_axes); ++i) {
      const Tensor& input = c.input(layout.states + i);
      state.push_back(slice_at(input, normalize_axis(layout.input_axes[i], input.rank()),
                               layout.input_reversed[i] ? steps - 1 - step : step));
    }
    state = host_of(c).run_body(attr::body, std::move(state));
    scanned.add(state);
  }
  for (int i = 0; i < scanned.count(); ++i)
    state.push_back(scanned.stacked(i, layout.output_axes[i], layout.output_reversed[i]));
  set_outputs(c, std::move(state));
}

}  // namespace

void register_scan_op(OpRegistry& r) {
  as_op(r.define(op::Scan))
      .bodies(scan_arguments)
      .output_count(scan_output_count)
      .shape(scan_shape)
      .kernel(scan_kernel)
      .with(Trait::MakesOutputs);
}

}  // namespace plait
