#include "patterns/shape_checks.h"

#include <algorithm>
#include <map>

#include "base/fork.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/dims.h"
#include "ir/survey.h"
#include "patterns/node_table.h"
#include "patterns/op_handles.h"
#include "plait/op/shape_context.h"

namespace plait {
namespace {

// A check does not read the composite's inputs, which would keep them from being fused away. It has
// the composite's attributes, and a description of those inputs in `facts`. For each, that is
// kAbsentInput; or kSourceInput and which of the check's own inputs it is; or its element type, its
// rank, its sizes, a count of elements and those. The symbol "2" there stands for the size of the
// check's input 2 along source_axes[2].
constexpr int64_t kAbsentInput = -1, kSourceInput = -2;

std::vector<std::optional<Fact>> described_inputs(const ShapeContext& c) {
  const auto size_of_source = [&](const std::string& symbol) {
    const int source = std::stoi(symbol);
    return c.shape(source).at(c.attrs()[attr::source_axes][source]);
  };
  const Dims& facts = c.attrs()[attr::facts];
  auto next = facts.begin();
  const auto read_number = [&] { return (next++)->value(); };
  const auto read_dims = [&] {
    Dims dims(read_number());
    for (Dim& dim : dims) dim = substitute(*next++, size_of_source);
    return dims;
  };
  std::vector<std::optional<Fact>> inputs;
  while (next != facts.end()) {
    std::optional<Fact>& input = inputs.emplace_back();
    const int64_t first = read_number();
    if (first == kSourceInput) input = Type(c.input(static_cast<int>(read_number())));
    if (first < 0) continue;
    input = Fact(static_cast<DType>(first), read_dims());
    if (const Dims elements = read_dims(); !elements.empty())
      input->value = Tensor(to_shape(*input->shape), to_shape(elements)).astype(input->dtype);
  }
  return inputs;
}

void run_check(const Op& composite, ShapeContext& c) {
  c.set_shape(0, {0});
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.input(i).has_static_shape()) return;
  }
  const std::vector<std::optional<Fact>> inputs = described_inputs(c);
  std::vector<const Fact*> pointers;
  for (const std::optional<Fact>& input : inputs) pointers.push_back(input ? &*input : nullptr);
  // A decomposition may hand all its attributes on, so it must not see the check's.
  Attributes attrs = c.attrs();
  attrs.erase(attr::facts).erase(attr::source_axes).erase(attr::result_count);
  const Node node{.op = &composite,
                  .outputs = std::vector<ValueId>(c.attrs()[attr::result_count]),
                  .attrs = std::move(attrs)};
  try {
    infer(node, pointers);
  } catch (const Error& error) {
    // The check's own name goes in front, in place of "Op: ".
    fail("{}", std::string_view(error.what()).substr(composite.name().size() + 2));
  }
}

const Op& check_op(const Op& composite) {
  static Mutex mutex;
  static std::map<const Op*, Op> ops;
  const std::lock_guard lock(mutex);
  if (const auto known = ops.find(&composite); known != ops.end()) return known->second;
  Op op(op::check::Shapes);
  op.signature.name = std::string(kCheckPrefix) + composite.name();
  std::ranges::copy(composite.signature.attributes, std::back_inserter(op.signature.attributes));
  op.shape([&composite](ShapeContext& c) { run_check(composite, c); });
  op.kernel([](KernelContext&) {}).no_gradient("it reads only shapes");
  op.shape_only_inputs = ~uint64_t{0};
  return ops.emplace(&composite, std::move(op)).first->second;
}

bool needs_check(const Graph& graph, const Node& node) {
  const Op& op = *node.op;
  if (!op.decomposition || op.has_bodies() || node.inputs.empty()) return false;
  // An activation, a softmax or the like has no two sizes that must agree.
  const Fact& output = graph.fact(node.outputs[0]);
  if (node.inputs.size() == 1 && output.shape == graph.fact(node.inputs[0]).shape) return false;
  bool is_open = false;
  for (const ValueId input : node.inputs) {
    if (input == kAbsent) continue;
    if (!graph.fact(input).is_tensor()) return false;
    is_open |= !graph.fact(input).has_static_shape();
  }
  return is_open;
}

bool needs_checks(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto in_body = [](const Graph* body) { return needs_checks(*body); };
    return needs_check(graph, node) || std::ranges::any_of(bodies_of(node), in_body);
  });
}

struct SymbolSource {
  Value value;
  int axis;
};
using SymbolSources = std::map<std::string, SymbolSource>;

// The inputs and attributes of one check.
class Description {
 public:
  Description(const std::vector<Value>& inputs, const SymbolSources& symbols) : symbols_(symbols) {
    for (const Value& input : inputs) input ? add_input(input) : facts.push_back(kAbsentInput);
  }

  std::vector<Value> sources;
  Ints axes;
  Dims facts;

 private:
  void add_input(const Value& input) {
    const Fact& fact = fact_of(input);
    if (!has_sources(fact.shape)) {
      facts.insert(facts.end(), {kSourceInput, position_of({input, 0})});
      return;
    }
    facts.emplace_back(static_cast<int64_t>(fact.dtype));
    add_dims(*fact.shape);
    const std::optional<Dims> elements = fact.symbolic_elements();
    add_dims(has_sources(elements) ? *elements : Dims());
  }

  bool has_sources(const std::optional<Dims>& dims) const {
    const auto has_source = [&](const std::string& symbol) { return symbols_.contains(symbol); };
    return dims && std::ranges::all_of(*dims, [&](const Dim& dim) {
             return !dim.is_unknown() && std::ranges::all_of(symbols_of(dim), has_source);
           });
  }

  void add_dims(const Dims& dims) {
    const auto numbered = [&](const std::string& symbol) {
      return Dim(std::to_string(position_of(symbols_.at(symbol))));
    };
    facts.emplace_back(std::ssize(dims));
    for (const Dim& dim : dims) facts.push_back(substitute(dim, numbered));
  }

  int64_t position_of(const SymbolSource& source) {
    for (int64_t i = 0; i < std::ssize(sources); ++i) {
      if (sources[i] == source.value && axes[i] == source.axis) return i;
    }
    sources.push_back(source.value);
    axes.push_back(source.axis);
    return std::ssize(sources) - 1;
  }

  const SymbolSources& symbols_;
};

// Copies one graph, whose inputs and weights are bound already.
class CheckedCopy {
 public:
  explicit CheckedCopy(Replay& replay) : replay_(replay) {}

  void copy(const Graph& source) {
    const BodyCopier copy_body = [](Builder& b, const Graph& body, std::vector<Value> inputs) {
      Replay inner(body, b);
      for (size_t i = 0; i < inputs.size(); ++i) inner.bind(body.inputs[i].value, inputs[i]);
      CheckedCopy(inner).copy(body);
      return inner.outputs();
    };
    for (const Graph::Input& input : source.inputs) note_symbols(replay_[input.value]);
    const std::vector<bool> live = live_nodes(source);
    for (size_t i = 0; i < live.size(); ++i) {
      const Node& node = source.nodes[i];
      if (!live[i]) continue;
      if (needs_check(source, node)) add_check(node);
      // This function is checked where it is called. A check in it would outlive each attempt to
      // differentiate it before its ranks are known.
      const bool is_gradient = node.op->is(op::VectorJacobianProduct);
      const Results copies = copy_node(replay_.target(), node, replay_[node.inputs],
                                       is_gradient ? inline_graph : copy_body);
      replay_.bind_outputs(node, copies);
      for (const Value& value : copies) note_symbols(value);
    }
  }

 private:
  void note_symbols(const Value& value) {
    if (!fact_of(value).is_tensor() || !value.type().shape) return;
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (const std::string* name = symbol_name(value.shape()[axis]))
        symbols_.try_emplace(*name, value, axis);
    }
  }

  // A model's layers are alike, so most need no check of their own.
  void add_check(const Node& composite) {
    Scope& scope = Scope::of(replay_.target());
    const Description description(replay_[composite.inputs], symbols_);
    Node check{.op = &check_op(*composite.op), .attrs = composite.attrs};
    check.attrs.set(attr::facts, attribute_of(description.facts))
        .set(attr::source_axes, description.axes)
        .set(attr::result_count, std::ssize(composite.outputs));
    for (const Value& source : description.sources) check.inputs.push_back(scope.resolve(source));
    const auto is_same = [&](const Node& earlier) { return are_equal(earlier, check); };
    if (description.sources.empty() || std::ranges::any_of(checks_, is_same)) return;
    scope.add(*check.op, description.sources, check.attrs, {.name = composite.name});
    checks_.push_back(std::move(check));
  }

  Replay& replay_;
  SymbolSources symbols_;
  std::vector<Node> checks_;
};

}  // namespace

Graph with_shape_checks(Graph graph) {
  if (!needs_checks(graph)) return graph;
  Builder b;
  Replay replay(graph, b);
  replay.declare_inputs_and_weights();
  CheckedCopy(replay).copy(graph);
  replay.declare_outputs_and_names();
  return finish(b);
}

}  // namespace plait
