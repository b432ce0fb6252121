#pragma once

#include <memory>
#include <string>

#include "ir/op.h"
#include "patterns/rewriter.h"
#include "plait/session.h"
#include "runtime/backend/placement.h"

namespace plait {

/// A way of running graphs: which ops it takes whole, how it fuses them, and its kernels.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Turns a graph of registered ops into one that suits the back end, perhaps with ops of its own.
  virtual Graph lower(Graph graph) const = 0;
  /// The kernel for a node of a lowered graph, or an empty one to run the op's reference kernel.
  /// It may keep a packed form of known inputs: those it no longer needs, it sets in `absorbed`.
  virtual Kernel kernel(const NodeRef& node, std::vector<bool>& absorbed) const = 0;

  /// Where its kernels run, and a run's arena lies.
  virtual Placement home() const { return Placement::Host; }
  virtual std::unique_ptr<Placer> placer(const Graph&) const { return std::make_unique<Placer>(); }
  /// A copy at its home, which any run may read at once.
  virtual Tensor upload(const Tensor& tensor) const { return tensor; }
};

/// Runs a graph as it is written, on the reference kernels.
std::shared_ptr<const Backend> make_reference_backend();

// assembly/ provides the rest.

/// Checks the options, and returns the back end that they ask for.
std::shared_ptr<const Backend> make_backend(const SessionOptions& options);

/// The name of every rewrite that SessionOptions::disabled_patterns may hold.
Strings pattern_names();
/// The registered ops that the CPU back end has a fast kernel for, in float32.
Strings fast_kernel_ops();

}  // namespace plait
