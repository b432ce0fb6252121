// What the planner and the executor need of a back end whose kernels run on another device.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/backend/backend.h"

namespace plait {

namespace distributed {
class Job;
class Link;
}  // namespace distributed

/// The work of one run at a time, which the device does in order, and later than it is asked for.
class DeviceQueue {
 public:
  /// Does again all that was recorded, on the same addresses and the same queue.
  using Recording = std::function<void()>;

  /// Makes a queue, or none, the calling thread's current one for as long as it lives.
  class Use {
   public:
    explicit Use(DeviceQueue* queue);
    ~Use();

   private:
    DeviceQueue* previous_;
  };
  /// The queue of the kernel that this thread is in, or null.
  static DeviceQueue* current();

  DeviceQueue();
  virtual ~DeviceQueue() = default;

  /// No other queue has had it, though one may have had this address.
  const uint64_t serial_number;

  /// Checks a caller's tensors, and waits for whatever is still writing them.
  virtual void accept(std::span<const Tensor* const> foreign) = 0;
  /// Memory that may be let go while work on it is pending, since only later work can get it again.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  /// Memory that is valid until the next kernel starts.
  virtual void* scratch(size_t bytes) = 0;
  virtual void* stream() = 0;
  /// A source on the host is read at once. A target on the host is written by the next wait().
  virtual void copy(const Tensor& from, Tensor& to) = 0;
  /// Throws the first fault that a kernel has found, if there is one, and does so ever after.
  virtual void wait() = 0;
  /// Notes what `work` asks for, without doing it. Null if that fails, for whatever reason.
  virtual Recording record(const std::function<void()>& work) = 0;

  /// These enclose each kernel. They nest, as bodies do.
  virtual void enter(const Node& node) = 0;
  virtual void leave() = 0;
};

/// How a device's kernel takes a node.
struct DeviceSupport {
  /// A bit for each input that the kernel reads on the host, such as axes or sizes.
  uint64_t host_inputs = 0;
  /// Whether equal shapes and host inputs always make it ask for the same work.
  bool recordable = true;
};

/// Backend::kernel is asked only for the nodes that it supports.
class DeviceBackend : public Backend {
 public:
  Placement home() const final { return Placement::Device; }
  std::unique_ptr<Placer> placer(const Graph& graph) const final;

  /// Throws an error that says what is missing. A graph can be lowered without the device.
  virtual void require_device() const = 0;
  virtual std::optional<DeviceSupport> support(const NodeRef& node) const = 0;
  /// Whether it has a kernel for the op, for some nodes at least.
  virtual bool has_kernel(const Op& op) const = 0;
  virtual std::unique_ptr<DeviceQueue> make_queue() const = 0;
  /// Every rank of the job calls this.
  virtual std::unique_ptr<distributed::Link> make_link(distributed::Job& job) const = 0;
};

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

/// In place of an empty Tensor() among the results of a run: leaves that result on the device.
Tensor result_on_device();

}  // namespace plait
