// A plan fitted to one set of input shapes: every size that follows from them, and where each
// tensor lives.
#pragma once

#include <list>
#include <span>
#include <vector>

#include "runtime/backend/device.h"
#include "runtime/plan/plan.h"

namespace plait {

/// Where an output of known size goes.
struct Allocation {
  enum class Where {
    /// At `offset` in the arena.
    Arena,
    /// In the buffer of the input `reusable`, which nothing reads afterwards.
    Input,
    /// In memory that outlives the run: the caller's buffer for graph output `result`, if any.
    Heap,
  };
  Where where = Where::Heap;
  size_t offset = 0;
  int result = -1;
  /// With Arena or Heap: an input whose buffer is taken instead, if it turns out to be unshared.
  Tensor* reusable = nullptr;
};

/// What has been recorded of some neighbouring steps on a device.
struct Recordings {
  struct Entry {
    /// The queue's serial number, and then the steps' addresses.
    std::vector<uintptr_t> key;
    DeviceQueue::Recording replay = nullptr;
  };
  /// The most recently used comes first.
  std::list<Entry> recent;
  int64_t attempts = 0, replays = 0;
};

struct BoundStep {
  enum class Mode {
    /// All sizes are known, and the outputs have allocations.
    Placed,
    /// A view whose sizes are known.
    View,
    /// Some size depends on data, so the shape rule runs when the step does.
    Open,
  };
  const Step* step;
  Mode mode;
  std::vector<const Tensor*> inputs = {};
  std::vector<Tensor*> outputs = {};
  std::vector<Allocation> allocations = {};
  /// The tensors that may hold a share of some memory, and are not read after this step.
  std::vector<Tensor*> releases = {};
  bool has_work = true;
  std::shared_ptr<void> kernel_state = nullptr;

  /// On a device: each run asks for the same work.
  bool is_recordable = false;
  /// A transfer of an input, which has its place in the arena from the start of the run.
  bool is_feed = false;
  /// Of the stretch of recordable steps that starts with this one.
  std::unique_ptr<Recordings> recordings = nullptr;

  // For an open step: what binding promised later steps, and the shape rule's last answer.
  std::vector<Fact> promised = {};
  std::vector<Fact> latest = {};
  Ints latest_key = {};
  bool needs_values = false;
  /// An earlier step that is the same but for its inputs, as in another layer. If those have the
  /// same shapes too, its answer and its kernel's state serve here.
  const BoundStep* model = nullptr;
};

/// Belongs to one run at a time.
struct Binding {
  /// `growth` is empty, or flags the entries of the key that grow together from run to run, as the
  /// lengths of a cache and its mask do. The binding then serves them all: a step that depends on
  /// them is open, and the others are placed once.
  Binding(const Plan& plan, std::span<const Tensor* const> inputs, std::vector<bool> growth = {});

  bool serves(const Ints& other_key) const;

  /// Appends what distinguishes a tensor's type and shape.
  static void append_key(Ints& key, const Tensor* tensor);

  /// With the growing sizes counted down until the least is 0.
  Ints key;
  std::vector<bool> growth;
  std::vector<Tensor> slots;
  /// Which slots hold a value that is the same on every run.
  std::vector<bool> is_fixed;
  /// Without the steps whose results follow from the shapes alone.
  std::vector<BoundStep> steps;
  /// The slots that may still hold memory when a run ends.
  std::vector<Tensor*> leftovers;
  size_t arena_bytes = 0;
};

/// The sizes by which the second key exceeds the first, if it does so by one amount. Else empty.
std::vector<bool> growth_between(const Ints& earlier, const Ints& later,
                                 std::span<const Tensor* const> inputs);

/// The positions of the inputs whose buffer an output may take: they allow it, and are read no
/// more.
std::vector<int> overwritable_inputs(const Plan& plan, const Step& step, int output);

}  // namespace plait
