// What can be settled about running a graph before any input is seen.
#pragma once

#include <atomic>
#include <climits>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "ir/graph.h"
#include "ir/op.h"
#include "runtime/backend/backend.h"

namespace plait {

class Executor;

/// A node with its kernel. Values are held in slots, which are numbered as the graph's values are.
struct Step {
  Node node;
  /// Its position in the plan.
  int time = 0;
  Kernel kernel;
  /// The kernel replaces its output tensors, rather than filling them in.
  bool makes_outputs = false;
  bool is_view = false;
  /// Where its kernel runs. A transfer has no kernel, and brings its input there.
  Placement placement = Placement::Host;
  bool is_transfer = false;
  /// See DeviceSupport.
  bool recordable = false;
  std::map<std::string, std::shared_ptr<const Executor>, std::less<>> bodies;
  Strings output_names;
  /// The slots that no later step reads.
  std::vector<ValueId> last_reads;
  mutable std::atomic<uint64_t> draws = 0;
};

struct Plan {
  /// The time of the last read of a graph output.
  static constexpr int kForever = INT_MAX;

  struct Constant {
    ValueId slot;
    /// Without its value if every kernel that reads it has packed it.
    Fact fact;
    /// What the slot holds, if it lies on the device.
    Tensor on_device = {};
  };

  Plan(Graph graph, std::shared_ptr<const Backend> backend);

  std::shared_ptr<const Backend> backend;
  int slot_count;
  std::vector<ValueId> inputs, outputs;
  Strings output_names;
  std::vector<Constant> constants;
  std::deque<Step> steps;
  /// For each slot, the slot whose bytes it is a view of, or itself.
  std::vector<ValueId> root;
  /// For each root, the last step that reads it or a view of it.
  std::vector<int> last_read;
  /// Where each slot lies.
  std::vector<Placement> placements;

 private:
  class Steps;

  void find_lifetimes();
};

}  // namespace plait
