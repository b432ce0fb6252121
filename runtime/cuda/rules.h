// What each family of the CUDA back end adds to it, and what their kernels have in common.
#pragma once

#include "patterns/fusion/target.h"
#include "runtime/backend/rules.h"
#include "runtime/cuda/cuda_backend.h"
#include "runtime/cuda/queue.h"
#include "runtime/cuda/status.h"

namespace plait::cuda {

extern const FusionTarget kTarget;

void add_elementwise(Rules& rules);
void add_movement(Rules& rules);
void add_reductions(Rules& rules);
void add_ordering(Rules& rules);
void add_matmul(Rules& rules, bool tf32);
void add_convolution(Rules& rules, bool tf32);
void add_fused_convolution(Rules& rules);
void add_attention(Rules& rules, Precision precision);
void add_quantized_products(Rules& rules, bool tf32);
void add_narrowing(Rules& rules);
void add_pooling(Rules& rules);
void add_normalization(Rules& rules);
void add_batch_norm(Rules& rules);
void add_signals(Rules& rules);
void add_ctc(Rules& rules);
void add_random(Rules& rules);
void add_updates(Rules& rules);

// For kernels. All of these use the current queue.

template <class Arguments>
void launch(const Arguments& arguments) {
  check(kernels::launch(arguments, Queue::current()->cuda_stream()), "cudaLaunchKernel");
}

/// Uninitialised, and valid until the kernel returns.
Tensor temporary(DType dtype, Shape shape);
/// Uninitialised, with memory of its own.
Tensor device_tensor(DType dtype, Shape shape);
/// A copy that any queue may read at once. This waits, so it is for what is kept between runs.
Tensor upload(const Tensor& tensor);

inline kernels::Array array_of(const Tensor& tensor) {
  return {const_cast<void*>(tensor.raw()), static_cast<kernels::Type>(tensor.dtype())};
}
/// With null data if the input is absent.
kernels::Array optional_array(const KernelContext& c, int input);
/// The address of an element.
void* address(const Tensor& tensor, int64_t offset);
/// The only element of a tensor on the host.
kernels::Bits bits_of(const Tensor& scalar);
kernels::Lines lines_along(const Shape& shape, int64_t axis);

/// Converts as Cast does.
void cast_into(const Tensor& from, Tensor& to);
/// The tensor itself if it has the type, else a temporary copy that does.
Tensor cast(const Tensor& tensor, DType dtype);
/// Calls `write` on the tensor if it has the type, else on a temporary that is then cast into it.
void write_as(Tensor& tensor, DType dtype, const std::function<void(Tensor&)>& write);

/// Few sums are each cut into parts, until there are threads enough to fill the device, or each
/// has only `fewest_terms`. A part has `lanes` threads.
int64_t parts_of_sums(int64_t results, int64_t terms, int lanes, int64_t fewest_terms);
/// Reduces x into y, where `kept` is the shape of y with 1 on the reduced axes.
void reduce(kernels::Combine combine, const Tensor& x, const Shape& kept, Tensor& y);
/// A temporary 0, 1, ... count - 1.
Tensor positions(int64_t count);

struct Sorted {
  Tensor keys;
  Tensor values;
};
/// A stable sort of int64 values by the low bits of their keys, into temporaries.
Sorted sort_by_key(const Tensor& keys, const Tensor& values, int key_bits = 64);

}  // namespace plait::cuda
