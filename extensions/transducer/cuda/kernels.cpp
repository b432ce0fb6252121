// The lengths and labels are checked on the host, by the same code as for the CPU.
#include "transducer/cuda/kernels.h"

#include <bit>
#include <utility>

#include "transducer/cuda/launches.h"
#include "transducer/joint.h"
#include "transducer/loss.h"
#include "transducer/rows.h"

namespace plait::transducer::cuda {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) fail("CUDA failed: {}", cudaGetErrorString(status));
}

cudaStream_t stream_of(const KernelContext& c) {
  return static_cast<cudaStream_t>(c.stream());
}

// Hands out the parts of a kernel's scratch memory. All are made of 8-byte numbers.
class Scratch {
 public:
  Scratch(const KernelContext& c, size_t bytes)
      : next_(static_cast<char*>(c.scratch(bytes))), stream_(stream_of(c)) {}

  template <class T>
  T* take(size_t count) {
    return reinterpret_cast<T*>(std::exchange(next_, next_ + count * sizeof(T)));
  }

  /// The runtime has read the values by the time that this returns, since they are not pinned.
  template <class T>
  const T* upload(const std::vector<T>& values) {
    T* copy = take<T>(values.size());
    if (values.empty()) return copy;
    check(cudaMemcpyAsync(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice,
                          stream_));
    return copy;
  }

 private:
  char* next_;
  cudaStream_t stream_;
};

Batch upload(const Cells& cells, Scratch& scratch) {
  const int64_t rows = cells.packed() ? cells.count() : cells.padded_row(cells.sequences(), 0, 0);
  return {scratch.upload(cells.extents()),
          cells.sequences(),
          cells.frames(),
          cells.width(),
          cells.packed(),
          rows};
}

void* optional_output(const KernelContext& c, int i) {
  return i < c.output_count() ? c.output(i).raw() : nullptr;
}

// The joint

JointInputs joint_inputs(const KernelContext& c) {
  using namespace joint_ports;
  const Cells cells = cells_of_joint(c);
  Scratch scratch(c, cells.sequences() * sizeof(Extent));
  return {.dtype = c.input(F).dtype(),
          .batch = upload(cells, scratch),
          .hidden = c.input(F).dim(2),
          .f = c.input(F).raw(),
          .g = c.input(G).raw(),
          .keep = c.has_input(Keep) ? static_cast<const bool*>(c.input(Keep).raw()) : nullptr,
          .relu = c.attrs().flag("relu"),
          .scale = c.attrs().real("scale")};
}

void draw_keep(KernelContext& c) {
  // A stream holds nothing but its key.
  const auto key = std::bit_cast<uint64_t>(RandomStream(c));
  check(launch_draw(key, c.attrs().real("dropout_prob"), static_cast<bool*>(c.output().raw()),
                    c.output().size(), stream_of(c)));
}

void masked_joint(KernelContext& c) {
  check(launch_joint(joint_inputs(c), c.output().raw(),
                     static_cast<uint8_t*>(optional_output(c, 1)), stream_of(c)));
}

void joint_grad(KernelContext& c) {
  check(launch_joint_grad(joint_inputs(c), c.input(joint_ports::HGrad).raw(), c.output(0).raw(),
                          c.output(1).raw(), stream_of(c)));
}

// The loss

using namespace loss_ports;

size_t bytes_to_upload(const Problem& p) {
  return p.cells.sequences() * sizeof(Extent) + p.label.size() * sizeof(int64_t);
}

LossInputs upload(const Problem& p, const Tensor& x, Scratch& scratch) {
  return {.dtype = x.dtype(),
          .batch = upload(p.cells, scratch),
          .x = x.raw(),
          .label = scratch.upload(p.label),
          .classes = p.classes,
          .blank = p.blank,
          .takes_logits = p.takes_logits,
          .boost = p.boost,
          .limit = p.limit};
}

void align(KernelContext& c) {
  const Problem p(c);
  Scratch scratch(c, bytes_to_upload(p) + p.cells.count() * sizeof(LatticeCell));
  const LossInputs inputs = upload(p, c.input(X), scratch);
  for (int i = Alpha; i < c.output_count(); ++i) {
    check(cudaMemsetAsync(c.output(i).raw(), 0, c.output(i).bytes(), stream_of(c)));
  }
  const AlignOutputs outputs{c.output(Loss).raw(), c.output(SummariesOut).raw(),
                             optional_output(c, Alpha), optional_output(c, Beta)};
  check(launch_align(inputs, scratch.take<LatticeCell>(p.cells.count()), outputs, stream_of(c)));
}

void loss_grad(KernelContext& c) {
  const DType wide = wide_type(c.input(X).dtype());
  require(c.input(Summaries).dtype() == wide && c.input(LossGrad).dtype() == wide,
          "summaries and dloss must be {}", wide);
  const Problem p(c);
  Scratch scratch(c, bytes_to_upload(p));
  check(launch_loss_grad(upload(p, c.input(X), scratch), c.input(Summaries).raw(),
                         c.input(LossGrad).raw(), c.output().raw(), stream_of(c)));
}

}  // namespace

std::vector<DeviceKernel> kernels() {
  constexpr uint64_t kOfJoint =
      1 << joint_ports::FLen | 1 << joint_ports::GLen | 1 << joint_ports::BatchOffset;
  constexpr uint64_t kOfLoss = 1 << Label | 1 << FLen | 1 << YLen | 1 << BatchOffset | 1 << MaxFLen;
  return {{"ai.plait.transducer.DrawKeep", draw_keep, kOfJoint, /*is_random=*/true},
          {"ai.plait.transducer.MaskedJoint", masked_joint, kOfJoint},
          {"ai.plait.transducer.JointGrad", joint_grad, kOfJoint},
          {"ai.plait.transducer.Align", align, kOfLoss},
          {"ai.plait.transducer.LossGrad", loss_grad, kOfLoss}};
}

}  // namespace plait::transducer::cuda
