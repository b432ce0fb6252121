// Nodes that are differentiated as something simpler: a composite as its parts, a Call as its
// callee, and Scan and SequenceMap as a Loop.
#include "autodiff/bodies.h"
#include "autodiff/rules.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

Results decompose(Builder& b, const NodeRef& node) {
  Results results = op_of(node).decomposition(b, node.call());
  results.resize(node_of(node).outputs.size());  // it may give optional outputs that the node lacks
  return results;
}

Results inline_call(Builder& b, const NodeRef& node) {
  return inline_graph(b, node.attrs()[attr::callee], node.inputs());
}

// One of Scan's lists of axes or directions, which are all zero by default.
int64_t scan_setting(const NodeRef& scan, AttributeHandle<Ints> name, size_t i) {
  const Ints settings = scan.attrs().ints_or(name, {});
  return i < settings.size() ? settings[i] : 0;
}

Results scan_as_loop(Builder& b, const NodeRef& scan) {
  const std::vector<Value> inputs = scan.inputs();
  const auto inputs_end = inputs.end() - node_of(scan).captures;
  const auto states_end = inputs_end - scan.attrs()[attr::num_scan_inputs];
  const std::vector<Value> states(inputs.begin(), states_end);
  const std::vector<Value> scanned(states_end, inputs_end);
  const Value length =
      as_scalar(b, size_along(b, scanned[0], scan_setting(scan, attr::scan_input_axes, 0)));

  Results results = repeat(b, length, states, [&](Builder& body, const Value& step, Results args) {
    for (size_t i = 0; i < scanned.size(); ++i) {
      const bool backwards = scan_setting(scan, attr::scan_input_directions, i) != 0;
      const Value position = backwards ? body.sub(body.sub(length, 1), step) : step;
      args.push_back(body.gather(scanned[i], position,
                                 {.axis = scan_setting(scan, attr::scan_input_axes, i)}));
    }
    return inline_graph(body, scan.attrs()[attr::body], joined(args, captures_of(scan)));
  });

  for (size_t i = 0; states.size() + i < results.size(); ++i) {
    Value& stack = results[states.size() + i];
    if (scan_setting(scan, attr::scan_output_directions, i) != 0) {
      stack = b.gather(stack, b.range(b.sub(length, 1), -1, -1));
    }
    if (const int64_t axis = scan_setting(scan, attr::scan_output_axes, i); axis != 0) {
      stack = move_axis(b, stack, 0, normalize_axis(axis, stack.rank()));
    }
  }
  return results;
}

Results sequence_map_as_loop(Builder& b, const NodeRef& map) {
  std::vector<Value> empty;
  for (const Value& output : map.outputs()) {
    empty.push_back(b.sequence_empty({.dtype = output.dtype()}));
  }
  const Value length = b.sequence_length(map.input(0));
  return repeat(b, length, empty, [&](Builder& body, const Value& step, Results mapped) {
    std::vector<Value> arguments = map.inputs();
    for (int i = 0; i < std::ssize(arguments) - node_of(map).captures; ++i) {
      if (arguments[i].type().kind != Kind::Sequence) continue;
      arguments[i] = body.sequence_at(arguments[i], step);
    }
    const Results items = inline_graph(body, map.attrs()[attr::body], arguments);
    for (size_t i = 0; i < items.size(); ++i) mapped[i] = body.sequence_insert(mapped[i], items[i]);
    return mapped;
  });
}

}  // namespace

Expander expander_of(const Op& op) {
  if (op.is(op::Call)) return inline_call;
  if (op.is(op::Scan)) return scan_as_loop;
  if (op.is(op::SequenceMap)) return sequence_map_as_loop;
  return op.decomposition ? decompose : nullptr;
}

}  // namespace plait
