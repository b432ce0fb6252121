#include "python/cuda_array.h"

#include "ir/device_memory.h"
#include "ir/storage.h"
#include "plait/op/kernel_context.h"
#include "python/arrays.h"
#include "python/dlpack.h"

namespace plait::python {
namespace {

constexpr int kCuda = nb::device::cuda::value;
constexpr int kManaged = nb::device::cuda_managed::value;

using Numbers = nb::typed<nb::tuple, int, nb::ellipsis>;

struct CudaArray {
  Tensor tensor;
};

// A producer makes its tensor ready on the stream that it is told of, and with none need not.
nb::object capsule_of(nb::handle value) {
  constexpr int kLegacyStream = 1;
  return value.attr("__dlpack__")("stream"_a = kLegacyStream);
}

// A DLPack tensor's memory as if it were dense, and how it really lies.
struct Foreign {
  template <class... Access>
  static Foreign of(nb::handle value) {
    const auto source = std::make_shared<nb::ndarray<Access...>>();
    require(nb::try_cast(capsule_of(value), *source, /*convert=*/false),
            "this {} does not share its memory through DLPack", class_name(value));
    require(source->device_id() == 0, "plait runs on CUDA device 0, but this {} is on device {}",
            class_name(value), source->device_id());
    const Shape shape(source->shape_ptr(), source->shape_ptr() + source->ndim());
    Foreign foreign{
        Tensor::borrow_cuda(dtype_of_dlpack(source->dtype()), shape, source->data(), source)};
    int64_t dense_stride = 1;
    for (size_t axis = shape.size(); axis-- > 0; dense_stride *= shape[axis]) {
      foreign.axes.push_back({shape[axis], source->stride(axis), dense_stride});
      foreign.is_dense &= shape[axis] == 1 || source->stride(axis) == dense_stride;
    }
    foreign.is_dense |= foreign.tensor.size() == 0;
    return foreign;
  }

  Tensor tensor;
  std::vector<DeviceMemory::Axis> axes = {};
  bool is_dense = true;
};

nb::object to_numpy(const CudaArray& self) {
  return to_python(without_gil([&] { return self.tensor.to_host(); }));
}

// A run has ended before its results are seen, so there is nothing for the consumer's stream to
// wait for.
nb::object to_dlpack(const CudaArray& self, nb::handle /*stream*/, nb::handle max_version,
                     nb::handle dl_device, std::optional<bool> copy) {
  if (!dl_device.is_none() && nb::cast<int>(nb::int_(nb::object(dl_device[0]))) != kCuda)
    throw nb::buffer_error("a CudaArray is shared only on its device; numpy.asarray copies it");
  const Tensor tensor = copy.value_or(false) ? self.tensor.clone() : self.tensor;
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  nb::ndarray<nb::array_api> array(const_cast<void*>(tensor.raw()), shape.size(), shape.data(),
                                   owner, nullptr, dlpack_of(tensor.dtype()), kCuda);
  return array.cast().attr("__dlpack__")("max_version"_a = max_version);
}

void assign(CudaArray& self, const Data& array) {
  Borrower borrower(Borrower::DeviceTensors::Stay);
  const Tensor source = borrower.read(array, {});
  require(source.dtype() == self.tensor.dtype() && source.shape() == self.tensor.shape(),
          "needs {}, got {}", self.tensor, source);
  copy_elements(source, self.tensor);
}

}  // namespace

bool lies_on_cuda(nb::handle value) {
  if (!nb::hasattr(value, "__dlpack_device__")) return false;
  const nb::object device = value.attr("__dlpack_device__")();
  const int type = nb::cast<int>(nb::int_(nb::object(device[0])));
  return type == kCuda || type == kManaged;
}

Tensor read_cuda(nb::handle value) {
  if (nb::isinstance<CudaArray>(value)) return nb::cast<const CudaArray&>(value).tensor;
  const Foreign foreign = Foreign::of<nb::ro>(value);
  if (foreign.is_dense) return foreign.tensor;
  Tensor dense = uninitialized_beside(foreign.tensor, foreign.tensor.shape());
  device_memory().copy_strided(foreign.tensor, 0, dense, 0, foreign.axes);
  return dense;
}

Tensor cuda_buffer(nb::handle value) {
  if (nb::isinstance<CudaArray>(value)) return read_cuda(value);
  const Foreign foreign = Foreign::of<>(value);
  require(foreign.is_dense, "needs a C-contiguous array");
  return foreign.tensor;
}

nb::object cuda_to_python(Tensor tensor) {
  return nb::cast(CudaArray{std::move(tensor)});
}

void bind_cuda_array(nb::module_& m) {
  nb::class_<CudaArray>(m, "CudaArray", R"(An array in the memory of the CUDA device.

torch.from_dlpack and its like share that memory; numpy.asarray copies it to the host.)")
      .def(
          "__init__",
          [](CudaArray* self, const Data& array) {
            new (self) CudaArray{to_cuda(to_tensor(array))};
          },
          "array"_a, "Copy an array to the device.")
      .def_prop_ro(
          "shape",
          [](const CudaArray& self) { return Numbers(nb::tuple(nb::cast(self.tensor.shape()))); })
      .def_prop_ro("dtype",
                   [](const CudaArray& self) { return to_numpy_dtype(self.tensor.dtype()); })
      .def(
          "__array__",
          [](const CudaArray& self, nb::handle /*dtype*/, std::optional<bool> copy) {
            if (!copy.value_or(true)) throw nb::value_error("NumPy needs a copy of a CudaArray");
            return to_numpy(self);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const CudaArray&) { return Numbers(nb::make_tuple(kCuda, 0)); })
      .def_static(
          "_at",
          [](uintptr_t address, nb::handle dtype, const Shape& shape) {
            const auto* data = reinterpret_cast<const void*>(address);
            return CudaArray{Tensor::borrow_cuda(to_dtype(dtype), shape, data)};
          },
          "address"_a, "dtype"_a, "shape"_a)
      .def_prop_ro(
          "_address",
          [](const CudaArray& self) { return reinterpret_cast<uintptr_t>(self.tensor.raw()); })
      .def("_assign", assign, "array"_a)
      .def("__repr__", [](const CudaArray& self) {
        return message("<plait.CudaArray {}{}>", self.tensor.dtype(), self.tensor.shape());
      });
}

}  // namespace plait::python
