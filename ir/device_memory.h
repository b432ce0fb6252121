// Tensors in a CUDA device's memory.
#pragma once

#include <span>

#include "plait/tensor.h"

namespace plait {

/// Inside a run, these calls join the run's stream. Outside one, they are complete on return.
class DeviceMemory {
 public:
  struct Axis {
    int64_t size;
    int64_t from_stride;
    int64_t to_stride;
  };

  virtual Tensor allocate(DType dtype, Shape shape) = 0;
  /// At least one of the two lies on the device. A copy to the host is always complete on return.
  virtual void copy(const Tensor& from, Tensor& to) = 0;
  /// Copies between strided views, of which `to` lies on the device. The innermost axis is first.
  virtual void copy_strided(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset,
                            std::span<const Axis> axes) = 0;

 protected:
  ~DeviceMemory() = default;
};

/// assembly/ provides it. Throws an error that says why, if the CUDA module cannot be loaded.
DeviceMemory& device_memory();

/// Whether a device can hold such elements. Strings and complex numbers stay on the host.
bool fits_device(DType dtype);
/// The elements in the device's memory; shared if they are there already.
Tensor to_cuda(const Tensor& tensor);
/// An uninitialised tensor of the other's element type, in the same kind of memory.
Tensor uninitialized_beside(const Tensor& other, Shape shape);

}  // namespace plait
