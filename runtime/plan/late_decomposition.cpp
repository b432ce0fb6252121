#include "runtime/plan/late_decomposition.h"

#include <algorithm>
#include <list>

#include "base/fork.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/convert.h"
#include "ir/kernel_context.h"
#include "ir/shape_context.h"
#include "runtime/execute/executor.h"
#include "runtime/plan/binding.h"

namespace plait {
namespace {

constexpr size_t kMaxSpecializations = 16;

// Which inputs are compiled in as constants. Each is tried only if those before it are too few.
enum class Baked { Nothing, SmallIntegers, SmallTensors, Everything };

bool is_baked(const Tensor& input, Baked level) {
  if (input.kind() != Kind::Tensor || level == Baked::Nothing) return false;
  if (level == Baked::Everything) return true;
  return input.size() <= kMaxTrackedElements &&
         (level == Baked::SmallTensors || !is_float(input.dtype()));
}

struct Specialization {
  Ints shapes;
  /// The inputs that are compiled in, by position.
  std::vector<std::pair<int, Tensor>> baked;
  std::shared_ptr<const Executor> executor;
};

class LateDecomposition {
 public:
  LateDecomposition(const NodeRef& node, std::shared_ptr<const Backend> backend)
      : node_(node_of(node)), backend_(std::move(backend)) {
    require(static_cast<bool>(op_of(node).decomposition), "{} has no kernel", describe(node_));
    for (const Value& input : node.inputs()) {
      constants_.push_back(input ? fact_of(input).value : std::nullopt);
    }
  }

  void run(KernelContext& c) {
    std::vector<const Tensor*> inputs, present;
    for (int i = 0; i < c.input_count(); ++i)
      inputs.push_back(c.has_input(i) ? &c.input(i) : nullptr);
    inputs.insert(inputs.end(), captures_of(c).begin(), captures_of(c).end());
    std::ranges::remove_copy(inputs, std::back_inserter(present), nullptr);
    std::vector<Tensor> results = executor_for(inputs)->call({}, present);
    for (int i = 0; i < c.output_count(); ++i) c.set_output(i, std::move(results[i]));
  }

 private:
  std::shared_ptr<const Executor> executor_for(const std::vector<const Tensor*>& inputs) {
    Ints shapes;
    for (const Tensor* input : inputs) Binding::append_key(shapes, input);
    const auto unchanged = [&](const std::pair<int, Tensor>& baked) {
      return identical(baked.second, inputs[baked.first]->to_host());
    };
    const std::lock_guard lock(mutex_);
    for (const Specialization& known : cache_) {
      if (known.shapes == shapes && std::ranges::all_of(known.baked, unchanged))
        return known.executor;
    }
    if (cache_.size() == kMaxSpecializations) cache_.pop_back();
    for (const Baked level : {Baked::Nothing, Baked::SmallIntegers, Baked::SmallTensors}) {
      try {
        return cache_.emplace_front(specialize(inputs, shapes, level)).executor;
      } catch (const NotYetKnown&) {
      }
    }
    return cache_.emplace_front(specialize(inputs, shapes, Baked::Everything)).executor;
  }

  Specialization specialize(const std::vector<const Tensor*>& inputs, const Ints& shapes,
                            Baked level) const {
    Specialization result{shapes};
    Builder b;
    OpCall call{node_.attrs, {}, static_cast<int>(node_.outputs.size())};
    for (int i = 0; i < std::ssize(inputs); ++i) {
      Value value = inputs[i] ? Scope::of(b).add_input("", type_of(*inputs[i])) : Value();
      if (constants_[i]) {
        value = b.constant(*constants_[i]);
      } else if (inputs[i] && !node_.op->reads_only_shape_of(i) && is_baked(*inputs[i], level)) {
        value = b.constant(result.baked.emplace_back(i, inputs[i]->to_host().clone()).second);
      }
      call.inputs.push_back(value);
    }
    const Results outputs = node_.op->decomposition(b, call);
    for (int i = 0; i < call.output_count; ++i) Scope::of(b).add_output("", outputs.at(i));
    result.executor = std::make_shared<Executor>(backend_->lower(finish(b)), backend_);
    return result;
  }

  const Node node_;
  const std::shared_ptr<const Backend> backend_;
  std::vector<std::optional<Tensor>> constants_;
  Mutex mutex_;
  std::list<Specialization> cache_;
};

}  // namespace

Kernel late_decomposition(const NodeRef& node, std::shared_ptr<const Backend> backend) {
  auto state = std::make_shared<LateDecomposition>(node, std::move(backend));
  return [state](KernelContext& c) { state->run(c); };
}

}  // namespace plait
