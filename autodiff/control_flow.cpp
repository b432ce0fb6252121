// The gradients of If and Loop. Their backward bodies compute the forward ones again, so that of
// all a loop's values only those that it carries have to be kept.
#include "autodiff/bodies.h"
#include "autodiff/pull_back.h"
#include "builder/replay.h"
#include "builder/scope.h"

namespace plait {
namespace {

// Another If on the same condition, whose branches give the gradients of the captures.
void if_gradient(Builder& b, RuleContext& g) {
  const std::vector<Value> captures = captures_of(g.node());
  const int first_capture = g.input_count() - std::ssize(captures);
  Ints wrt;
  for (int i = 0; i < std::ssize(captures); ++i) {
    if (g.wants(first_capture + i)) wrt.push_back(i);
  }
  const auto backward_branch = [&](AttributeHandle<Graph> name) {
    const Graph& branch = g.attrs()[name];
    std::vector<Seed> seeds;
    for (int i = 0; i < g.output_count(); ++i) {
      if (g.has_output_grad(i)) seeds.push_back({branch.outputs[i].value, g.output_grad(i)});
    }
    return make_body(b, {}, [&](Builder& body, const std::vector<Value>&) {
      return pull_back(body, branch, captures, seeds, wrt);
    });
  };
  const Builder then_branch = backward_branch(attr::then_branch);
  const Builder else_branch = backward_branch(attr::else_branch);
  const Results gradients = b.if_(g.input(0), then_branch, else_branch);
  for (size_t i = 0; i < wrt.size(); ++i) g.set(first_capture + wrt[i], gradients[i]);
}

// A Loop's inputs are (trip count, condition, carried..., captures...), and its body's are
// (iteration, condition, carried..., captures...), so the positions of the last two agree.
class LoopGradient {
 public:
  LoopGradient(Builder& b, RuleContext& g)
      : b_(b), g_(g), body_(g.attrs()[attr::body]), captures_(captures_of(g.node())) {
    const int first_capture = std::ssize(body_.inputs) - std::ssize(captures_);
    for (int i = kFirstCarried; i < first_capture; ++i) initial_.push_back(g.input(i));
  }

  // Runs the iterations backwards, carrying the gradients of the carried values, and the sums so
  // far of those of the captures.
  void add() {
    record_history();
    Ints wrt;
    std::vector<Value> gradients;
    for (int i = kFirstCarried; i < std::ssize(body_.inputs); ++i) {
      if (is_carried(i) ? !is_differentiable(g_.input(i).type()) : !g_.wants(i)) continue;
      wrt.push_back(i);
      gradients.push_back(is_carried(i) ? g_.output_grad(i - kFirstCarried)
                                        : zero_gradient_for(b_, g_.input(i)));
    }
    gradients = repeat(b_, trips_, gradients, [&](Builder& body, const Value& step, Results later) {
      const Value iteration = body.sub(body.sub(trips_, 1), step);
      return pull_back(body, body_, arguments_at(body, iteration),
                       seeds_at(body, iteration, wrt, later), wrt);
    });
    for (size_t i = 0; i < wrt.size(); ++i) g_.set(wrt[i], gradients[i]);
  }

 private:
  static constexpr int kFirstCarried = 2;

  // How the value that was carried into each iteration is found again.
  enum class Keeping {
    /// As a row of a tensor, if its shape never changes.
    Stack,
    /// As an item of a sequence.
    List,
    /// By running the loop up to that iteration: no container holds sequences or optionals.
    Rerun
  };

  bool is_carried(int position) const { return position < kFirstCarried + std::ssize(initial_); }

  const Fact& formal(size_t position) const { return body_.fact(body_.inputs[position].value); }

  Keeping keeping(size_t i) const {
    const Fact& first = fact_of(initial_[i]);
    const Fact& any = formal(kFirstCarried + i);
    if (!first.is_tensor() || !any.is_tensor()) return Keeping::Rerun;
    return first.shape && first.shape == any.shape ? Keeping::Stack : Keeping::List;
  }

  // The loop again, also carrying the count of iterations and the lists, and giving the stacks.
  void record_history() {
    const int carried = std::ssize(initial_);
    history_.resize(carried);
    g_.add_expansion([&] {
      std::vector<Value> initial = joined(initial_, {scalar(b_, 0, DType::Int64)});
      for (int i = 0; i < carried; ++i) {
        if (keeping(i) != Keeping::List) continue;
        initial.push_back(b_.sequence_empty({.dtype = initial_[i].dtype()}));
      }
      const Results results = b_.loop(recording_body(initial), g_.input(0), g_.input(1), initial);

      const auto scanned = results.begin() + std::ssize(initial);
      auto list = results.begin() + carried + 1;
      auto stack = scanned + (g_.output_count() - carried);
      Results outputs = joined({results.begin(), results.begin() + carried}, {scanned, stack});
      trips_ = results[carried];
      for (int i = 0; i < carried; ++i) {
        if (keeping(i) == Keeping::List) history_[i] = *list++;
        if (keeping(i) == Keeping::Stack) history_[i] = *stack++;
      }
      return outputs;
    });
  }

  Builder recording_body(const std::vector<Value>& initial) {
    std::vector<Type> types = {formal(0), formal(1)};
    for (const Value& value : initial) types.push_back(value.type());
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (keeping(i) == Keeping::Stack) continue;
      types[kFirstCarried + i] = formal(kFirstCarried + i);
    }
    return make_body(b_, types, [&](Builder& body, const std::vector<Value>& inputs) {
      const auto count = inputs.begin() + kFirstCarried + std::ssize(initial_);
      const Results outputs = inline_graph(body, body_, joined({inputs.begin(), count}, captures_));
      const auto first_scanned = outputs.begin() + 1 + std::ssize(initial_);
      std::vector<Value> carried = joined({outputs.begin(), first_scanned}, {body.add(*count, 1)});
      std::vector<Value> scanned(first_scanned, outputs.end());
      auto list = count + 1;
      for (size_t i = 0; i < initial_.size(); ++i) {
        const Value& state = inputs[kFirstCarried + i];
        if (keeping(i) == Keeping::List) carried.push_back(body.sequence_insert(*list++, state));
        if (keeping(i) == Keeping::Stack) scanned.push_back(state);
      }
      return joined(carried, scanned);
    });
  }

  std::vector<Value> arguments_at(Builder& body, const Value& iteration) const {
    std::vector<Value> arguments = {iteration, body.constant(Tensor::scalar(true))};
    for (int i = 0; i < kFirstCarried; ++i) {
      if (formal(i).shape == Dims{1}) arguments[i] = body.unsqueeze(arguments[i], {0});
    }
    Results rerun;
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (keeping(i) == Keeping::Stack) {
        const Value row = body.gather(history_[i], iteration);
        arguments.push_back(reshape_to(body, row, initial_[i].shape()));
      } else if (keeping(i) == Keeping::List) {
        arguments.push_back(body.sequence_at(history_[i], iteration));
      } else {
        std::vector<Value> inputs = g_.node().inputs();
        inputs[0] = iteration;
        if (rerun.empty()) rerun = copy_node(body, node_of(g_.node()), inputs);
        arguments.push_back(rerun[i]);
      }
    }
    return joined(arguments, captures_);
  }

  // A capture starts with its sum so far, so that a rule may add to that in place.
  std::vector<Seed> seeds_at(Builder& body, const Value& iteration, const Ints& wrt,
                             const Results& later) const {
    std::vector<Seed> seeds;
    for (size_t i = 0; i < wrt.size(); ++i) {
      // The body's outputs are (condition, carried..., scanned...).
      const ValueId value =
          is_carried(wrt[i]) ? body_.outputs[wrt[i] - 1].value : body_.inputs[wrt[i]].value;
      seeds.push_back({value, later[i]});
    }
    for (int i = std::ssize(initial_); i < g_.output_count(); ++i) {
      if (!g_.has_output_grad(i)) continue;
      seeds.push_back({body_.outputs[i + 1].value, body.gather(g_.output_grad(i), iteration)});
    }
    return seeds;
  }

  Builder& b_;
  RuleContext& g_;
  const Graph& body_;
  std::vector<Value> captures_;
  std::vector<Value> initial_;
  /// How many iterations ran, and for each carried value its stack or list.
  Value trips_;
  std::vector<Value> history_;
};

void loop_gradient(Builder& b, RuleContext& g) {
  LoopGradient(b, g).add();
}

}  // namespace

StructuralRule control_flow_rule(const Op& op) {
  if (op.is(op::If)) return if_gradient;
  if (op.is(op::Loop)) return loop_gradient;
  return nullptr;
}

}  // namespace plait
