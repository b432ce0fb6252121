#include "ir/kernel_context.h"

#include <algorithm>

#include "ir/convert.h"
#include "ir/op.h"
#include "ir/storage.h"

namespace plait {
namespace {

bool is_narrow(const Tensor* tensor) {
  return tensor && tensor->kind() == Kind::Tensor && widened(tensor->dtype()) != tensor->dtype();
}

void run_widened(const Op& op, KernelContext& c) {
  std::vector<Tensor> inputs(c.input_count()), outputs(c.output_count());
  std::vector<const Tensor*> input_pointers(inputs.size());
  std::vector<Tensor*> output_pointers(outputs.size());
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.has_input(i)) continue;
    const Tensor& input = c.input(i);
    input_pointers[i] = is_narrow(&input) ? &inputs[i] : &input;
    if (!is_narrow(&input)) continue;
    const DType wide = widened(input.dtype());
    inputs[i] = op.reads_only_shape_of(i) ? Tensor::borrow(wide, input.shape(), nullptr)
                                          : input.astype(wide);
  }
  std::vector<DType> dtypes;
  for (int i = 0; i < c.output_count(); ++i) {
    Tensor& output = c.output(i);
    dtypes.push_back(output.dtype());
    output_pointers[i] = is_narrow(&output) ? &outputs[i] : &output;
    if (is_narrow(&output)) outputs[i] = Tensor::uninitialized(widened(dtypes[i]), output.shape());
  }
  KernelCall wide(c.attrs(), input_pointers, 0, output_pointers, host_if_any(c));
  op.reference_kernel(wide);
  for (int i = 0; i < c.output_count(); ++i) {
    if (output_pointers[i] != &outputs[i]) continue;
    if (op.has(Trait::MakesOutputs)) {
      c.set_output(i, outputs[i].astype(dtypes[i]));
    } else {
      convert(outputs[i], c.output(i));
    }
  }
}

}  // namespace

Ints KernelContext::ints(int i) const {
  return to_ints(input(i));
}

Floats KernelContext::floats(int i) const {
  return to_floats(input(i));
}

Tensor KernelContext::retain(int i) const {
  return owning(input(i));
}

void KernelContext::set_output(int i, Tensor tensor) const {
  if (i >= output_count()) return;
  *outputs_[i] = TensorStorage::owner(tensor) ? std::move(tensor) : tensor.clone();
}

void* KernelContext::scratch(size_t bytes) const {
  if (host_) return host_->scratch(bytes);
  scratch_without_host_ = allocate(bytes);
  return scratch_without_host_.get();
}

void* KernelContext::stream() const {
  return host_ ? host_->stream() : nullptr;
}

KernelHost& host_of(const KernelContext& c) {
  require(host_if_any(c) != nullptr, "this op can be computed only in a run");
  return *host_if_any(c);
}

void run_reference(const Op& op, KernelContext& c) {
  bool narrow = false;
  if (op.has(Trait::Widened)) {
    for (int i = 0; i < c.input_count(); ++i) narrow |= c.has_input(i) && is_narrow(&c.input(i));
    for (int i = 0; i < c.output_count(); ++i) narrow |= is_narrow(&c.output(i));
  }
  if (narrow) return run_widened(op, c);
  op.reference_kernel(c);
}

void copy_kernel(KernelContext& c) {
  if (c.input(0).kind() == Kind::Tensor && c.output().kind() == Kind::Tensor) {
    copy_elements(c.input(0), c.output());
  } else {
    c.output() = c.retain(0);
  }
}

}  // namespace plait
