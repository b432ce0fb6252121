// Tensors to and from Python's values: arrays, lists for sequences, dicts for maps, and None.
#pragma once

#include <span>
#include <vector>

#include "python/bindings.h"

namespace plait::python {

/// From a name, or anything else that numpy.dtype takes.
DType to_dtype(nb::handle dtype);
nb::object to_numpy_dtype(DType dtype);

/// Makes tensors that point into Python's arrays, and keeps those alive for as long as it lives.
class Borrower {
 public:
  /// Only a run can read a tensor on a CUDA device.
  enum class DeviceTensors { ComeToHost, Stay };
  explicit Borrower(DeviceTensors device_tensors = DeviceTensors::ComeToHost)
      : device_tensors_(device_tensors) {}

  /// Copies only what is not a dense array already. Python's own numbers and lists take the
  /// expected type, while an array keeps its own, for the caller to check.
  Tensor read(nb::handle value, const Type& expected);
  /// The same for each feed, by the type of the input of its name.
  NamedTensors read_feeds(nb::handle feeds, std::span<const Port> inputs);
  /// A dense array that may be written to.
  Tensor write(nb::handle array);

 private:
  Tensor read_sequence(nb::handle items, const Type& expected);
  Tensor read_map(nb::handle map, const Type& expected);

  DeviceTensors device_tensors_;
  std::vector<nb::object> arrays_;
};

/// A tensor that owns its elements.
Tensor to_tensor(nb::handle value, const Type& expected = {});
/// An array over the memory of a dense DLPack tensor, on the host or the CUDA device.
Data view_of(nb::handle tensor);
/// The object itself if it is a dict, else a dict of the mapping's items.
nb::dict to_dict(nb::handle mapping);

/// An array shares the tensor's memory if nothing else does, and is a copy otherwise.
nb::object to_python(const Tensor& tensor);
using DataByName = nb::typed<nb::dict, nb::str, Data>;
DataByName to_python(const NamedTensors& tensors);

}  // namespace plait::python
