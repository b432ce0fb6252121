#pragma once

#include <string>
#include <vector>

#include "plait/model.h"

namespace plait {

/// The values of those names on the reference kernels.
NamedTensors reference_values(const Graph& graph, const NamedTensors& feeds,
                              std::vector<std::string> names);

/// For each name in `wrt`, the relative error of grad() against central differences, both on the
/// reference kernels. The graph computes in float64, and draws no random numbers. `tolerance` says
/// how large a bend has to be to count as a kink, and how much rounding noise to put up with.
std::vector<double> finite_difference_errors(const Graph& graph, const NamedTensors& feeds,
                                             const std::string& of,
                                             const std::vector<std::string>& wrt, double tolerance);

}  // namespace plait
