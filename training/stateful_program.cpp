#include "training/stateful_program.h"

#include <algorithm>

#include "base/memory.h"
#include "ir/convert.h"
#include "ir/op.h"
#include "plait/op/check.h"

namespace plait {

StatefulProgram::Inputs StatefulProgram::sort_inputs(const Graph& graph,
                                                     const std::vector<Port>& fed,
                                                     const TensorMap& held) {
  Inputs inputs{std::vector<Tensor>(graph.inputs.size()), std::vector<size_t>(fed.size())};
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const std::string& name = graph.values[graph.inputs[i].value].name;
    if (const auto port = std::ranges::find(fed, name, &Port::name); port != fed.end()) {
      inputs.fed[port - fed.begin()] = i;
    } else {
      inputs.held[i] = held.at(name);
    }
  }
  return inputs;
}

StatefulProgram::StatefulProgram(Graph graph, const SessionOptions& options,
                                 const std::vector<Port>& fed, const TensorMap& held,
                                 const Strings& updated)
    : inputs_(sort_inputs(graph, fed, held)),
      results_(graph.outputs.size()),
      program_(std::move(graph), options, updated) {
  for (const Tensor& tensor : inputs_.held) arguments_.push_back(&tensor);
  for (const std::string& name : updated) updated_.push_back(held.at(name));
  if (std::ranges::any_of(updated_, &Tensor::is_cuda)) {
    queue_ = std::static_pointer_cast<const DeviceBackend>(make_backend(options))->make_queue();
  }
}

std::span<Tensor> StatefulProgram::run(std::span<const Tensor> feeds) {
  for (size_t i = 0; i < feeds.size(); ++i) arguments_[inputs_.fed[i]] = &feeds[i];
  const size_t others = results_.size() - updated_.size();
  for (size_t i = 0; i < results_.size(); ++i) {
    results_[i] = i >= others && updated_[i - others].is_cuda() ? result_on_device() : Tensor();
  }
  std::optional<MemoryBudget::Use> unlimited;
  StepObserver lift_limit;
  if (MemoryBudget::current() && !updated_.empty()) {
    lift_limit = [&](const StepReport& step) {
      if (!unlimited && has_overwritten_state(step)) unlimited.emplace(nullptr);
    };
  }
  with_memory_errors(
      [&] { program_.run(arguments_, results_, lift_limit ? &lift_limit : nullptr); });
  // An output that is only a view of a weight must keep the old value.
  for (Tensor& result : std::span(results_).first(others)) {
    if (lies_in_state(result)) result = result.clone();
  }
  store_updates(std::span(results_).subspan(others));
  return std::span(results_).first(others);
}

bool StatefulProgram::lies_in_state(const Tensor& tensor) const {
  const auto is_same = [&](const Tensor& held) { return held.raw() == tensor.raw(); };
  return tensor.raw() && std::ranges::any_of(updated_, is_same);
}

bool StatefulProgram::has_overwritten_state(const StepReport& step) const {
  const bool may_pass_on = step.node.op->has(Trait::View) || step.node.op->has_bodies();
  const auto is_state = [&](const Tensor* output) { return lies_in_state(*output); };
  return !may_pass_on && std::ranges::any_of(step.outputs, is_state);
}

// Nothing is left to copy wherever the planner has worked in place.
void StatefulProgram::store_updates(std::span<const Tensor> updates) {
  const DeviceQueue::Use use(queue_.get());
  for (size_t i = 0; i < updates.size(); ++i) copy_elements(updates[i], updated_[i]);
  if (queue_) queue_->wait();
}

}  // namespace plait
