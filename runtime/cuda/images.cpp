#include "runtime/cuda/images.h"

#include "patterns/fusion/channels_last.h"
#include "patterns/fusion/fused_ops.h"
#include "plait/op/shape_context.h"

namespace plait::cuda {

Op channels_last_op(const PrivateOp& signature, OpHandle original) {
  Op op = Op(signature).shape([original](ShapeContext& c) {
    std::vector<std::optional<Fact>> inputs;
    for (int i = 0; i < c.input_count(); ++i)
      inputs.emplace_back(Fact(DType::Float32, channels_first(c.shape(i))));
    c.set_shape(0, channels_last(shape_by_rule(original, c.attrs(), inputs)));
  });
  op.shape_only_inputs = registry().get(original).shape_only_inputs;
  return op;
}

kernels::Window kernel_window(const Window& window) {
  const int rank = window.rank();
  require(rank <= kernels::kSpatialAxes, "on CUDA, a window may have at most {} axes, got {}",
          kernels::kSpatialAxes, rank);
  kernels::Window result{.rank = rank,
                         .inputs = product(window.input),
                         .outputs = product(window.output),
                         .taps = product(window.kernel)};
  for (int i = 0; i < rank; ++i) {
    result.axes[rank - 1 - i] = {window.input[i],   window.output[i],    window.kernel[i],
                                 window.strides[i], window.dilations[i], window.pads_begin[i],
                                 window.pads_end[i]};
  }
  return result;
}

}  // namespace plait::cuda
