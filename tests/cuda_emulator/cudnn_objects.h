// What the routines of cuDNN share: handles, tensor descriptors, and sliding windows.
#pragma once

#include <cudnn.h>

#include <vector>

#include "handles.h"
#include "operands.h"

namespace cuda_emulator {

using Sizes = std::vector<int>;

template <class Handle, class Object>
using Descriptors = Handles<Handle, Object, CUDNN_STATUS_BAD_PARAM>;

template <class Body>
cudnnStatus_t cudnn_call(const Body& body) {
  return library_call(CUDNN_STATUS_EXECUTION_FAILED, body);
}

/// A tensor or a filter: packed, with the channels before the pixels.
struct Layout {
  Real type = Real::Float;
  Sizes dims;

  /// The elements of one channel of one image.
  int64_t pixels() const;
  int64_t count() const { return pixels() * dims[0] * dims[1]; }
  /// Faults unless the data is aligned to 16 bytes, as cuDNN's kernels for tensor cores need it.
  Operand operand(const char* name, const void* data) const;
  std::vector<double> load(const void* data) const {
    return cuda_emulator::load(type, data, count());
  }
  bool operator==(const Layout&) const = default;
};

Real real_of(cudnnDataType_t type);
cudaStream_t stream_of(cudnnHandle_t handle);
/// Each throws unless the descriptor has been set, with the 4 or 5 dimensions that routines take.
Layout layout_of(cudnnTensorDescriptor_t tensor);
Layout layout_of(cudnnFilterDescriptor_t filter);

/// One entry in each for each spatial axis.
struct Window {
  Sizes size, padding, stride, dilation;
};

/// The window's element `tap`, placed for the output pixel `y`, lies on the input pixel `x`.
struct Contact {
  int x, tap, y;
};

/// Throws unless y has the size that the window gives it.
void check_window(const Window& window, const Layout& x, const Layout& y);
/// All but those in the padding.
std::vector<Contact> contacts_of(const Window& window, const Layout& x, const Layout& y);

}  // namespace cuda_emulator
