#include "training/keyed_randomness.h"

#include <algorithm>
#include <map>

#include "autodiff/rules.h"
#include "base/fork.h"
#include "builder/scope.h"
#include "ir/kernel_context.h"
#include "ir/shape_context.h"
#include "patterns/rewriter.h"
#include "plait/op/shape_context.h"
#include "training/node_mapping.h"

namespace plait {
namespace {

// Answers with the key where the real host would count the node's runs.
class KeyedHost : public KernelHost {
 public:
  KeyedHost(const KernelContext& c, uint64_t key) : c_(c), key_(key) {}

  uint64_t next_draw() override { return key_; }
  std::vector<Tensor> run_body(std::string_view body, std::vector<Tensor> arguments) override {
    return host_of(c_).run_body(body, std::move(arguments));
  }
  void* scratch(size_t bytes) override { return host_of(c_).scratch(bytes); }
  std::shared_ptr<void>& shape_state() override { return host_of(c_).shape_state(); }
  void* stream() override { return c_.stream(); }

 private:
  const KernelContext& c_;
  uint64_t key_;
};

template <class Context>
auto inputs_after_key(const Context& c) {
  std::vector<decltype(&c.input(0))> inputs;
  for (int i = 1; i < c.input_count(); ++i)
    inputs.push_back(c.has_input(i) ? &c.input(i) : nullptr);
  return inputs;
}

// The random op, with the key in front of its inputs.
Op keyed(const Op& random) {
  Op op("Keyed(key[int64]) -> y[any]");
  const Parameter key = op.signature.inputs[0];
  op.signature = random.signature;
  op.signature.name = "Keyed" + random.name();
  op.signature.inputs.insert(op.signature.inputs.begin(), key);
  if (!op.signature.attribute("seed"))
    op.signature.attributes.push_back({"seed", AttributeKind::Int});
  op.shape_only_inputs = random.shape_only_inputs << 1;
  if (random.has(Trait::MakesOutputs)) op.with(Trait::MakesOutputs);
  op.no_gradient("it draws random numbers");
  op.shape([&random](ShapeContext& c) {
    const std::vector<const Fact*> inputs = inputs_after_key(c);
    ShapeCall plain(c.attrs(), inputs, 0, std::span(&c.output(), c.output_count()));
    random.shape_rule(plain);
  });
  op.kernel(keyed_kernel([&random](KernelContext& c) { run_reference(random, c); }));
  if (random.cuda_kernel) op.cuda(keyed_kernel(random.cuda_kernel));
  return op;
}

const Op& keyed_version(const Op& random) {
  require(static_cast<bool>(random.reference_kernel),
          "{} cannot be seeded until its inputs' ranks are known", random.name());
  static Mutex mutex;
  static std::map<const Op*, Op> versions;
  const std::lock_guard lock(mutex);
  if (!versions.contains(&random)) versions.emplace(&random, keyed(random));
  return versions.at(&random);
}

bool is_random(const Node& node) {
  return any_node(node, [](const Node& each) { return each.op->has(Trait::Random); });
}

// Leaves randomness only in primitives, and under no other control flow than If and Loop.
Replacement expose_randomness(Rewriter& b, const NodeRef& node) {
  const Expander expand = expander_of(op_of(node));
  if (!expand || !is_random(node_of(node))) return std::nullopt;
  Results outputs = expand(b, node);
  outputs.resize(node_of(node).outputs.size());
  return outputs;
}

class Keyer {
 public:
  NodeMapper with_key(const Value& key) {
    return [this, key](Builder& b, const Node& node, const std::vector<Value>& inputs) {
      return map(b, node, inputs, key);
    };
  }

 private:
  Results map(Builder& b, const Node& node, std::vector<Value> inputs, const Value& key) {
    if (!is_random(node)) return copy_node(b, node, inputs);
    if (node.op->is(op::Loop)) {
      return copy_node(b, node, inputs, [&](Builder& inner, const Graph& body, const auto& args) {
        constexpr int64_t kOddMultiplier = 0x2545F4914F6CDD1D;
        const Value own_key = inner.add(inner.mul(key, kOddMultiplier), inner.squeeze(args[0]));
        return map_body(inner, body, args, with_key(own_key));
      });
    }
    if (node.op->has_bodies()) return map_bodies(b, node, inputs, with_key(key));

    Attributes attrs = node.attrs;
    if (!attrs.has(attr::seed)) attrs.set(attr::seed, unseeded_nodes_++);
    inputs.insert(inputs.begin(), key);
    return Scope::of(b).add(keyed_version(*node.op), inputs, attrs,
                            {static_cast<int>(node.outputs.size()), node.name});
  }

  int unseeded_nodes_ = 0;
};

Graph add_key(const Graph& graph, const std::string& key_name) {
  Replay replay(graph, Builder());
  replay.declare_inputs_and_weights();
  const Tensor zero = Tensor::scalar<int64_t>(0);
  const Value key = Scope::of(replay.target()).add_input(key_name, type_of(zero), zero);
  Keyer keyer;
  map_nodes(replay, graph, keyer.with_key(key));
  replay.declare_outputs_and_names();
  return finish(replay.target());
}

}  // namespace

Kernel keyed_kernel(Kernel draw) {
  return [draw = std::move(draw)](KernelContext& c) {
    const std::vector<const Tensor*> inputs = inputs_after_key(c);
    std::vector<Tensor*> outputs;
    for (int i = 0; i < c.output_count(); ++i) outputs.push_back(&c.output(i));
    KeyedHost host(c, c.input(0).item<int64_t>());
    KernelCall plain(c.attrs(), inputs, 0, outputs, &host);
    draw(plain);
  };
}

Graph with_keyed_randomness(const Graph& graph, const std::string& key_name) {
  if (std::ranges::none_of(graph.nodes, is_random)) return add_key(graph, key_name);
  const PatternSet patterns = {{"expose-randomness", {}, expose_randomness}};
  return add_key(rewrite(graph, patterns, {std::string(kCommonSubexpressions)}), key_name);
}

}  // namespace plait
