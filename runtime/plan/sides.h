// Which nodes of a lowered graph run on a device, and which on the host.
#pragma once

#include <string>
#include <vector>

#include "runtime/backend/device.h"

namespace plait {

/// Either is for what only the run can tell, and for what does not care.
enum class Side : uint8_t { Host, Device, Either };

enum class NodeRole {
  DeviceKernel,
  HostOp,
  /// Arithmetic on sizes, whose results the host needs for the shapes of later nodes.
  ShapeArithmetic,
  /// A view, control flow, or a composite that is decomposed in the run. It computes nothing.
  Passing,
};

struct NodeSides {
  NodeRole role;
  /// Where each input has to be.
  std::vector<Side> inputs;
  Side outputs;
  bool recordable = false;
};

/// Takes the nodes of one graph in order.
class SideChooser {
 public:
  SideChooser(const Graph& graph, const DeviceBackend& device);

  NodeSides choose(const NodeRef& node);
  Side side_of(ValueId value) const { return sides_[value]; }

 private:
  NodeSides sides_of(const NodeRef& node) const;
  NodeSides sides_of_view(const Node& node) const;
  NodeSides sides_of_control_flow(const Node& node) const;
  bool is_shape_arithmetic(const Node& node) const;

  const Graph& graph_;
  const DeviceBackend& device_;
  std::vector<Side> sides_;
  /// The small values that follow from shapes and constants alone.
  std::vector<bool> is_size_;
};

/// Whether the value is a weight, or the output of a Constant.
bool is_constant(const Graph& graph, ValueId value);
/// Whether each input and output is a tensor that a device can hold.
bool fits_device(const NodeRef& node);

struct HostNode {
  std::string op;
  std::string name;
  bool is_shape_arithmetic;
};
/// The nodes of a lowered graph and its bodies that compute on the host.
std::vector<HostNode> host_nodes(const Graph& lowered, const DeviceBackend& device);
/// The registered ops that run on the host whatever their types: the device has no kernel for them,
/// and they have no decomposition.
Strings host_ops(const DeviceBackend& device);

}  // namespace plait
