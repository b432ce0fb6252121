// Which nodes of a lowered graph run on a device, and which on the host.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "plait/op/node.h"

namespace plait {

/// Either is for what only the run can tell, and for what does not care.
enum class Placement : uint8_t { Host, Device, Either };

enum class NodeRole {
  BackendKernel,
  HostOp,
  /// Arithmetic on sizes, whose results the host needs for the shapes of later nodes.
  ShapeArithmetic,
  /// A view, control flow, or a composite that is decomposed in the run. It computes nothing.
  Passing,
};

struct NodePlacement {
  NodeRole role;
  /// Where each input has to be.
  std::vector<Placement> inputs;
  Placement outputs;
  bool recordable = false;
};

/// Takes the nodes of one graph in order. This one leaves everything on the host.
class Placer {
 public:
  virtual ~Placer() = default;

  virtual NodePlacement place(const NodeRef& node);
  virtual Placement placement_of(ValueId) const { return Placement::Host; }
};

/// Whether the value is a weight, or the output of a Constant.
bool is_constant(const Graph& graph, ValueId value);
}  // namespace plait
