// Refusing targets that a loss has no meaning for. Errors name the row.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "ir/graph.h"
#include "plait/trainer.h"

namespace plait {

/// Each label is a class's number, or else `ignored`. The count of classes may be symbolic.
void check_labels(const std::string& name, const Tensor& labels, const Dim& classes,
                  int64_t ignored);
void check_probabilities(const std::string& name, const Tensor& targets);

using FeedCheck = std::function<void(std::span<const Tensor> feeds)>;

/// The check that suits the loss, for feeds in the order of the inputs of the graph that has it.
/// Targets in a device's memory are left to the kernels.
FeedCheck target_check(const Graph& graph, const Loss& loss);

}  // namespace plait
