#include "patterns/rewriter.h"

#include <algorithm>
#include <cstdlib>
#include <unordered_map>

#include "builder/replay.h"
#include "builder/scope.h"
#include "builder/verifier.h"
#include "patterns/folding_allowance.h"
#include "patterns/node_table.h"

namespace plait {
namespace {

// Far more than real graphs need: reaching these means that two patterns undo each other.
constexpr int kMaxSweeps = 40;
constexpr int kMaxRewritesOfOneNode = 64;

bool verifying() {
  static const bool enabled = std::getenv("PLAIT_VERIFY") != nullptr;
  return enabled;
}

// Whether the node's inputs break its shape rule, which in a body is raised only if that runs.
bool is_faulty(const NodeRef& node) {
  std::vector<const Fact*> inputs;
  for (const Value& input : node.inputs()) inputs.push_back(input ? &fact_of(input) : nullptr);
  try {
    infer(node_of(node), inputs);
    return false;
  } catch (const Error&) {
    return true;
  }
}

// What the sweeps over a graph and its bodies share.
struct Rules {
  std::vector<const Pattern*> patterns;
  bool merge_equal_nodes = false;
  std::unordered_map<const Op*, std::vector<const Pattern*>> by_op = {};
  /// The last rewrite that applied in this sweep; empty if none has.
  std::string_view last_applied = {};

  const std::vector<const Pattern*>& offered(const Op& op) {
    const auto [entry, is_new] = by_op.try_emplace(&op);
    if (is_new) {
      std::ranges::copy_if(
          patterns, std::back_inserter(entry->second), [&](const Pattern* pattern) {
            return pattern->ops.empty() || std::ranges::count(pattern->ops, op.name());
          });
    }
    return entry->second;
  }
};

// How many live nodes and graph outputs read each value.
std::vector<int> count_uses(const Graph& graph, const std::vector<bool>& live) {
  std::vector<int> uses(graph.values.size());
  for (size_t i = 0; i < live.size(); ++i) {
    for (const ValueId input : graph.nodes[i].inputs) {
      if (live[i] && input != kAbsent) ++uses[input];
    }
  }
  for (const Graph::Output& output : graph.outputs) ++uses[output.value];
  return uses;
}

// One pass over one graph. A value of the copy counts as read by the live nodes of the copy, and by
// the nodes of the source that are still to come.
class Sweep final : public Rewriter {
 public:
  Sweep(const Graph& source, const Builder& target, Rules& rules)
      : Rewriter(target),
        source_(source),
        scope_(Scope::of(target)),
        rules_(rules),
        live_(live_nodes(source)),
        source_uses_(count_uses(source, live_)),
        replay_(source, target),
        table_(scope_.graph) {}

  Graph rewrite_model() {
    scope_.graph.names.reserve(source_.names.size());
    for (const auto& [id, fallback] : source_.inputs) {
      bind(id, scope_.add_input(source_.values[id].name, source_.fact(id), fallback));
    }
    for (const ValueId id : source_.weights) {
      if (source_uses_[id])
        bind(id, scope_.add_weight(source_.values[id].name, *source_.fact(id).value));
    }
    copy_nodes();
    scope_.graph.name = source_.name;
    scope_.graph.metadata = source_.metadata;
    scope_.graph.symbols_are_hints = source_.symbols_are_hints;
    replay_.declare_outputs_and_names();
    return finish(*this);
  }

  Results rewrite_body(const std::vector<Value>& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueId id = source_.inputs[i].value;
      if (!source_uses_[id]) continue;
      // A body gets its own Constant for a known value, so that its kernels can pack it.
      const Tensor* known = known_value(inputs[i]);
      bind(id, known ? constant(*known) : inputs[i]);
    }
    copy_nodes();
    return replay_.outputs();
  }

  int uses(const Value& value) const override {
    if (&Scope::of(value) != &scope_) return INT32_MAX;
    const ValueId id = Scope::id_of(value);
    return id < std::ssize(uses_) ? uses_[id] : 0;
  }

 private:
  void bind(ValueId source_value, const Value& value) {
    const ValueId id = scope_.resolve(value);
    replay_.bind(source_value, scope_.value(id));
    add_uses(id, source_uses_[source_value]);
  }

  // A node reads its inputs only while one of its outputs is read.
  void add_uses(ValueId value, int change) {
    const Graph& graph = scope_.graph;
    uses_.resize(graph.values.size());
    node_uses_.resize(graph.nodes.size());
    pending_.emplace_back(value, change);
    while (!pending_.empty()) {
      const auto [id, delta] = pending_.back();
      pending_.pop_back();
      if (id == kAbsent) continue;
      uses_[id] += delta;
      const int node = graph.values[id].producer;
      if (node == kNoNode) continue;
      const bool was_live = node_uses_[node] > 0;
      node_uses_[node] += delta;
      if (was_live == (node_uses_[node] > 0)) continue;
      for (const ValueId input : graph.nodes[node].inputs)
        pending_.emplace_back(input, was_live ? -1 : 1);
    }
  }

  void copy_nodes() {
    const BodyCopier rewrite_nested = [&](Builder& b, const Graph& body,
                                          std::vector<Value> inputs) {
      return Sweep(body, b, rules_).rewrite_body(inputs);
    };
    for (size_t i = 0; i < live_.size(); ++i) {
      if (!live_[i]) continue;
      const Node& node = source_.nodes[i];
      const std::vector<Value> inputs = replay_[node.inputs];
      // A composite may yet differentiate its body, which is rewritten once it is decomposed.
      const Results copies =
          copy_node(*this, node, inputs, node.op->reference_kernel ? rewrite_nested : inline_graph);
      for (size_t k = 0; k < copies.size(); ++k) bind(node.outputs[k], copies[k]);
      for (const Value& input : inputs) add_uses(Scope::id_of(input), -1);
      improve(node, *producer(copies[0]));
    }
  }

  // Replaces the copy of a source node, and its replacement in turn, for as long as that is new.
  void improve(const Node& source_node, NodeRef node) {
    for (int round = 0; round < kMaxRewritesOfOneNode; ++round) {
      const int first_new = static_cast<int>(scope_.graph.nodes.size());
      const Replacement replacement = find_replacement(node);
      if (!replacement) return;
      for (size_t i = first_new; i < scope_.graph.nodes.size(); ++i) {
        if (scope_.graph.nodes[i].name.empty()) scope_.graph.nodes[i].name = source_node.name;
      }
      for (size_t k = 0; k < replacement->size(); ++k) {
        const ValueId source_value = source_node.outputs[k];
        if (const Value& value = (*replacement)[k]) {
          bind(source_value, value);
        } else {
          replay_.bind(source_value, Value());  // nothing reads it
        }
      }
      for (size_t k = 0; k < replacement->size(); ++k) {
        add_uses(node_of(node).outputs[k], -source_uses_[source_node.outputs[k]]);
      }
      replaced_.emplace(Scope::index_of(node), *replacement);
      const std::optional<NodeRef> next = producer(replay_[source_node.outputs[0]]);
      if (!next || Scope::index_of(*next) < first_new || next->outputs() != *replacement) return;
      node = *next;
    }
  }

  Replacement find_replacement(const NodeRef& node) {
    if (rules_.merge_equal_nodes) {
      if (const std::optional<int> equal = table_.find_or_add(Scope::index_of(node))) {
        rules_.last_applied = kCommonSubexpressions;
        return latest_form(scope_.node(*equal));
      }
    }
    for (const Pattern* pattern : rules_.offered(op_of(node))) {
      Replacement replacement = attempt(*pattern, node);
      if (!replacement || *replacement == node.outputs()) continue;
      check(*pattern, node, *replacement);
      rules_.last_applied = pattern->name;
      return replacement;
    }
    return std::nullopt;
  }

  Results latest_form(const NodeRef& node) const {
    const auto entry = replaced_.find(Scope::index_of(node));
    const auto given = [](const Value& value) { return static_cast<bool>(value); };
    const bool whole = entry != replaced_.end() && std::ranges::all_of(entry->second, given);
    return whole ? entry->second : Results(node.outputs());
  }

  Replacement attempt(const Pattern& pattern, const NodeRef& node) {
    try {
      return pattern.rewrite(*this, node);
    } catch (const NotYetKnown&) {
      return std::nullopt;
    } catch (const Error& error) {
      // The node stays as it is, and reports its own fault if it has one and comes to run.
      // On a sound node the pattern is at fault, which a test must not pass over.
      if (verifying() && !is_faulty(node)) {
        fail("the pattern {} failed on {}: {}", pattern.name, describe(node_of(node)),
             error.what());
      }
      return std::nullopt;
    }
  }

  void check(const Pattern& pattern, const NodeRef& node, const Results& replacement) const {
    require(replacement.size() == node_of(node).outputs.size(),
            "the pattern {} gave {} values for {}", pattern.name, replacement.size(),
            describe(node_of(node)));
    for (size_t k = 0; k < replacement.size(); ++k) {
      if (!replacement[k]) {
        require(uses(node.output(k)) == 0, "the pattern {} dropped an output that is read",
                pattern.name);
        continue;
      }
      const Type& was = node.output(k).type();
      const Type& now = replacement[k].type();
      const bool untyped = was.dtype == DType::Undefined || now.dtype == DType::Undefined;
      const bool fits = (untyped || was.dtype == now.dtype) &&
                        (!was.shape || !now.shape || may_equal(*was.shape, *now.shape));
      require(fits, "the pattern {} turned {} from {} into {}", pattern.name,
              describe(node_of(node)), was, now);
    }
  }

  const Graph& source_;
  Scope& scope_;
  Rules& rules_;
  const std::vector<bool> live_;
  const std::vector<int> source_uses_;
  Replay replay_;
  NodeTable table_;
  std::vector<int> uses_, node_uses_;
  std::vector<std::pair<ValueId, int>> pending_;
  std::unordered_map<int, Results> replaced_;
};

Graph sweep(const Graph& graph, Rules& rules) {
  rules.last_applied = {};
  Graph result = Sweep(graph, Builder(), rules).rewrite_model();
  if (verifying()) verify(result);
  return result;
}

}  // namespace

std::optional<NodeRef> Rewriter::sole_producer(const Value& value, std::string_view op_name) const {
  return value && used_once(value) ? producer(value, op_name) : std::nullopt;
}

Graph rewrite(Graph graph, const PatternSet& patterns, const Strings& disabled) {
  const auto enabled = [&](std::string_view name) { return !std::ranges::count(disabled, name); };
  Rules rules{.merge_equal_nodes = enabled(kCommonSubexpressions)};
  for (const Pattern& pattern : patterns) {
    if (enabled(pattern.name)) rules.patterns.push_back(&pattern);
  }
  const FoldingAllowance allowance;
  int sweeps = 0;
  do {
    graph = sweep(graph, rules);
  } while (!rules.last_applied.empty() && ++sweeps < kMaxSweeps);
  require(sweeps < kMaxSweeps || !verifying(), "the pattern {} never stops applying",
          rules.last_applied);

  // A pattern that declined may have left constants behind.
  if (std::ranges::count(live_nodes(graph), false) > 0) {
    Rules none;
    graph = sweep(graph, none);
  }
  return graph;
}

}  // namespace plait
