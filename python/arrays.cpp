// The only file that uses NumPy's C API. NumPy is imported on first use, as it may start threads.
#include "python/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <nanobind/ndarray.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

#include "ir/containers.h"
#include "ir/storage.h"
#include "python/cuda_array.h"
#include "python/dlpack.h"

namespace plait::python {
namespace {

constexpr int kDTypeCount = static_cast<int>(DType::Int2) + 1;

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) nb::raise_python_error();
}

nb::object checked(void* new_reference) {
  if (!new_reference) nb::raise_python_error();
  return nb::steal(static_cast<PyObject*>(new_reference));
}

PyArrayObject* as_array(nb::handle array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}

// A new reference, since NumPy's functions steal one.
PyArray_Descr* new_descr(DType dtype) {
  static std::array<PyObject*, kDTypeCount> known{};
  PyObject*& descr = known.at(static_cast<size_t>(dtype));
  if (!descr) {
    if (dtype >= DType::BFloat16) nb::module_::import_("ml_dtypes");
    const std::string name = dtype == DType::String ? "object" : plait::to_string(dtype);
    descr = nb::module_::import_("numpy").attr("dtype")(name).release().ptr();
  }
  return reinterpret_cast<PyArray_Descr*>(Py_NewRef(descr));
}

DType dtype_of_descr(PyArray_Descr* descr) {
  // C's integer types have different numbers on different systems, so their widths decide.
  const int number = descr->type_num;
  if (PyTypeNum_ISINTEGER(number)) {
    const bool is_signed = PyTypeNum_ISSIGNED(number);
    const npy_intp bytes = PyDataType_ELSIZE(descr);
    if (bytes == 8) return is_signed ? DType::Int64 : DType::UInt64;
    if (bytes == 4) return is_signed ? DType::Int32 : DType::UInt32;
    if (bytes == 2) return is_signed ? DType::Int16 : DType::UInt16;
    return is_signed ? DType::Int8 : DType::UInt8;
  }
  if (number == NPY_FLOAT) return DType::Float32;
  if (number == NPY_DOUBLE) return DType::Float64;
  if (number == NPY_BOOL) return DType::Bool;
  if (number == NPY_OBJECT || number == NPY_VSTRING || PyTypeNum_ISSTRING(number)) {
    return DType::String;
  }
  return dtype_from_name(to_string(nb::handle(reinterpret_cast<PyObject*>(descr)).attr("name")));
}

DType dtype_of_array(nb::handle array) {
  return dtype_of_descr(PyArray_DESCR(as_array(array)));
}

Shape shape_of_array(nb::handle array) {
  const npy_intp* sizes = PyArray_DIMS(as_array(array));
  return {sizes, sizes + PyArray_NDIM(as_array(array))};
}

// Row-major, aligned and in this machine's byte order.
bool is_dense(nb::handle array) {
  return PyArray_ISCARRAY_RO(as_array(array));
}

nb::object dense_array(nb::handle value, DType dtype) {
  return checked(PyArray_FromAny(value.ptr(), new_descr(dtype), 0, 0,
                                 NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST, nullptr));
}

// An array over memory that `owner` keeps alive. Without strides, it is row-major.
template <class Owner>
nb::object array_over(DType dtype, std::span<const int64_t> shape, const npy_intp* strides,
                      const void* data, Owner owner) {
  static_assert(sizeof(npy_intp) == sizeof(int64_t));
  nb::object array = checked(
      PyArray_NewFromDescr(&PyArray_Type, new_descr(dtype), static_cast<int>(shape.size()),
                           reinterpret_cast<const npy_intp*>(shape.data()), strides,
                           const_cast<void*>(data), data ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (data) {
    nb::capsule base(new Owner(std::move(owner)),
                     [](void* held) noexcept { delete static_cast<Owner*>(held); });
    PyArray_SetBaseObject(as_array(array), base.release().ptr());
  }
  return array;
}

// A NumPy view of a DLPack tensor. NumPy's own from_dlpack knows no bfloat16.
template <class... Access>
nb::object view_of_dlpack(nb::handle value) {
  nb::ndarray<nb::device::cpu, Access...> source;
  if (!nb::try_cast(value, source, /*convert=*/false)) {
    fail("this {} does not share its memory through DLPack, on the CPU", class_name(value));
  }
  std::vector<npy_intp> strides;
  for (size_t axis = 0; axis < source.ndim(); ++axis) {
    strides.push_back(source.stride(axis) * static_cast<npy_intp>(source.itemsize()));
  }
  return array_over(dtype_of_dlpack(source.dtype()), {source.shape_ptr(), source.ndim()},
                    strides.data(), source.data(), source);
}

// PyTorch conjugates and negates by setting a flag, which DLPack does not carry. Other values, and
// tensors without the flags, are returned as they are.
nb::object with_flags_applied(nb::handle value) {
  if (PyArray_Check(value.ptr()) || !nb::hasattr(value, "resolve_neg")) return nb::borrow(value);
  return value.attr("resolve_conj")().attr("resolve_neg")();
}

// Python's numbers may become any type that is as high in this order.
int generality(DType dtype) {
  if (dtype == DType::Bool) return 0;
  if (is_integer(dtype)) return 1;
  return is_float(dtype) ? 2 : 3;
}

std::span<PyObject* const> objects_in(nb::handle dense) {
  return {static_cast<PyObject**>(PyArray_DATA(as_array(dense))),
          static_cast<size_t>(PyArray_SIZE(as_array(dense)))};
}

// NumPy keeps an integer of more than 64 bits as an object.
bool holds_huge_integers(nb::handle array) {
  if (!PyArray_ISOBJECT(as_array(array))) return false;
  const nb::object dense = dense_array(array, DType::String);
  return std::ranges::all_of(objects_in(dense), [](PyObject* item) {
    return item && (PyLong_Check(item) || PyFloat_Check(item));
  });
}

nb::object array_from_literal(nb::handle literal, DType expected) {
  if (expected == DType::String) return dense_array(literal, expected);
  nb::object array = checked(PyArray_FROM_O(literal.ptr()));
  if (holds_huge_integers(array)) {
    require(!is_integer(expected), "needs {}, got an integer that is out of its range", expected);
    array = dense_array(literal, DType::Float64);
  }
  if (expected == DType::Undefined) return array;
  const DType found = dtype_of_array(array);
  const bool fits = found != DType::String && generality(found) <= generality(expected);
  require(fits || PyArray_SIZE(as_array(array)) == 0, "needs {}, got a {} that holds {}", expected,
          class_name(literal), found);
  // From the literal again, since NumPy then refuses an integer that is out of range.
  return dense_array(literal, expected);
}

// NumPy's conversions drop a mask, and leave whatever numbers lie under it.
void refuse_masked(nb::handle value, int depth = 0) {
  PyObject* object = value.ptr();
  if (is_list(value) && depth < NPY_MAXDIMS) {
    for (const nb::handle item : value) refuse_masked(item, depth + 1);
  } else if (PyArray_Check(object) && !PyArray_CheckExact(object)) {
    require(!nb::cast<bool>(nb::module_::import_("numpy.ma").attr("is_masked")(value)),
            "the array has masked values, which a tensor cannot hold; say what they stand for "
            "with .filled(value)");
  }
}

nb::object to_array(nb::handle value, DType expected) {
  PyObject* object = value.ptr();
  refuse_masked(value);
  if (PyArray_Check(object)) return nb::borrow(value);
  if (is_list(value) || PyLong_Check(object) || PyFloat_Check(object) || PyUnicode_Check(object) ||
      PyComplex_Check(object)) {
    return array_from_literal(value, expected);
  }
  if (nb::hasattr(value, "__dlpack__")) return view_of_dlpack<nb::ro>(value);
  nb::object array = checked(PyArray_FROM_O(object));
  if (PyArray_ISOBJECT(as_array(array)) && PyArray_NDIM(as_array(array)) == 0) {
    fail("needs an array, got {}", class_name(value));
  }
  refuse_masked(array);
  return array;
}

Tensor read_strings(nb::handle array) {
  const nb::object objects = dense_array(array, DType::String);
  Tensor tensor(DType::String, shape_of_array(objects));
  std::ranges::transform(objects_in(objects), tensor.data<std::string>(), [](PyObject* item) {
    if (!item) item = Py_None;
    if (!PyUnicode_Check(item) && !PyBytes_Check(item)) {
      fail("an array of objects is read as text, so each item needs a string, got {}",
           class_name(item));
    }
    return to_string(item);
  });
  return tensor;
}

nb::object strings_to_python(const Tensor& tensor) {
  nb::object array = array_over(DType::String, tensor.shape(), nullptr, nullptr, nullptr);
  auto** item = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string& text : tensor.values<std::string>()) {
    Py_XSETREF(*item, to_str(text).release().ptr());
    ++item;
  }
  return array;
}

nb::object element_to_python(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::Float32) return nb::float_(tensor.data<float>()[index]);
  if (tensor.dtype() == DType::Int64) return nb::int_(tensor.data<int64_t>()[index]);
  if (tensor.dtype() == DType::String) return to_str(tensor.data<std::string>()[index]);
  return array_over(tensor.dtype(), tensor.shape(), nullptr, tensor.raw(), nullptr)
      .attr("item")(index);
}

std::vector<nb::object> elements_to_python(const Tensor& tensor) {
  std::vector<nb::object> elements;
  for (int64_t i = 0; i < tensor.size(); ++i) elements.push_back(element_to_python(tensor, i));
  return elements;
}

nb::dict row_to_dict(const std::vector<nb::object>& keys, const Tensor& values, int64_t row) {
  nb::dict dict;
  int64_t next = row * std::ssize(keys);
  for (const nb::object& key : keys) {
    if (PyDict_SetItem(dict.ptr(), key.ptr(), element_to_python(values, next++).ptr()) != 0)
      throw nb::python_error();
  }
  return dict;
}

nb::list table_to_python(const MapTable& table) {
  const std::vector<nb::object> keys = elements_to_python(table.keys);
  nb::list dicts;
  for (int64_t row = 0, rows = table.values.dim(0); row < rows; ++row)
    dicts.append(row_to_dict(keys, table.values, row));
  return dicts;
}

// `shared` says that others see the container which holds the tensor.
nb::object to_python(const Tensor& tensor, bool shared) {
  shared = shared || TensorStorage::owner(tensor).use_count() != 1;
  if (tensor.kind() == Kind::None) return nb::none();
  if (const MapTable* table = table_of(tensor)) return table_to_python(*table);
  if (tensor.kind() == Kind::Sequence) {
    nb::list items;
    for (const Tensor& item : tensor.items()) items.append(to_python(item, shared));
    return items;
  }
  if (tensor.kind() == Kind::Map)
    return row_to_dict(elements_to_python(tensor.items()[0]), tensor.items()[1], 0);
  if (tensor.is_cuda()) return cuda_to_python(shared ? tensor.clone() : tensor);
  require(tensor.rank() <= NPY_MAXDIMS, "NumPy holds at most {} axes, not {}", NPY_MAXDIMS,
          tensor.rank());
  if (tensor.dtype() == DType::String) return strings_to_python(tensor);
  const auto view = [](const Tensor& own) {
    return array_over(own.dtype(), own.shape(), nullptr, own.raw(), TensorStorage::owner(own));
  };
  return shared ? view(tensor.clone()) : view(tensor);
}

}  // namespace

DType to_dtype(nb::handle dtype) {
  if (nb::isinstance<nb::str>(dtype)) return dtype_from_name(to_string(dtype));
  import_numpy();
  PyArray_Descr* descr = nullptr;
  if (dtype.is_none() || !PyArray_DescrConverter(dtype.ptr(), &descr)) {
    PyErr_Clear();
    fail("needs an element type such as \"float32\", got {}", to_string(nb::repr(dtype)));
  }
  const nb::object held = checked(descr);
  return dtype_of_descr(descr);
}

nb::object to_numpy_dtype(DType dtype) {
  return dtype == DType::Undefined ? nb::none() : checked(new_descr(dtype));
}

Tensor Borrower::read(nb::handle value, const Type& expected) {
  import_numpy();
  if (value.is_none()) return {};
  if (expected.kind == Kind::Sequence) return read_sequence(value, expected);
  if (expected.kind == Kind::Map) return read_map(value, expected);
  const nb::object source = with_flags_applied(value);
  if (!PyArray_Check(source.ptr()) && lies_on_cuda(source)) {
    const Tensor tensor = read_cuda(source);
    return device_tensors_ == DeviceTensors::Stay ? tensor : tensor.to_host();
  }
  nb::object array = to_array(source, expected.dtype);
  const DType dtype = dtype_of_array(array);
  if (dtype == DType::String) return read_strings(array);
  if (!is_dense(array)) array = dense_array(array, dtype);
  Tensor tensor = Tensor::borrow(dtype, shape_of_array(array), PyArray_DATA(as_array(array)));
  arrays_.push_back(std::move(array));
  return tensor;
}

Tensor Borrower::read_sequence(nb::handle items, const Type& expected) {
  if (!is_list(items)) fail("a sequence needs a list, got {}", class_name(items));
  Type item_type = expected;
  item_type.kind = expected.key == DType::Undefined ? Kind::Tensor : Kind::Map;
  std::vector<Tensor> tensors;
  DType dtype = expected.dtype;
  for (const nb::handle item : items) {
    require(!item.is_none(), "a sequence cannot hold None");
    // Items pass from sequence to sequence, and so may outlive the call: they own their memory.
    tensors.push_back(to_tensor(item, item_type));
    if (dtype == DType::Undefined) dtype = tensors.back().dtype();
    require(tensors.back().dtype() == dtype, "needs items of {}, got {}", dtype, tensors.back());
  }
  return Tensor::sequence(dtype, std::move(tensors));
}

Tensor Borrower::read_map(nb::handle map, const Type& expected) {
  const nb::dict entries = to_dict(map);
  return Tensor::map(to_tensor(entries.keys(), {expected.key}),
                     to_tensor(entries.values(), {expected.dtype}));
}

NamedTensors Borrower::read_feeds(nb::handle feeds, std::span<const Port> inputs) {
  NamedTensors tensors;
  for (const auto [key, value] : to_dict(feeds)) {
    const std::string name = to_string(key);
    const auto input = std::ranges::find(inputs, name, &Port::name);
    try {
      tensors.set(name, read(value, input == inputs.end() ? Type{} : input->type));
    } catch (...) {
      rethrow_about(message("input '{}'", name));
    }
  }
  return tensors;
}

Tensor Borrower::write(nb::handle buffer) {
  import_numpy();
  require(with_flags_applied(buffer).is(buffer), "the tensor is a conjugated or negated view");
  const bool is_numpy = PyArray_Check(buffer.ptr());
  if (!is_numpy && lies_on_cuda(buffer)) return cuda_buffer(buffer);
  if (!is_numpy && !nb::hasattr(buffer, "__dlpack__")) {
    fail("needs an array, got {}", class_name(buffer));
  }
  const nb::object array = is_numpy ? nb::borrow(buffer) : view_of_dlpack(buffer);
  require(PyArray_ISWRITEABLE(as_array(array)), "the array is read-only");
  require(is_dense(array), "needs a C-contiguous array in native byte order");
  require(dtype_of_array(array) != DType::String, "strings cannot be written to a buffer");
  return read(array, {});
}

Tensor to_tensor(nb::handle value, const Type& expected) {
  Borrower borrower;
  return owning(borrower.read(value, expected));
}

Data view_of(nb::handle tensor) {
  import_numpy();
  const nb::object source = with_flags_applied(tensor);
  if (lies_on_cuda(source)) return nb::borrow<Data>(cuda_to_python(cuda_buffer(source)));
  const nb::object array = view_of_dlpack(source);
  require(is_dense(array), "needs a C-contiguous tensor");
  return nb::borrow<Data>(array);
}

nb::dict to_dict(nb::handle mapping) {
  if (PyDict_Check(mapping.ptr())) return nb::borrow<nb::dict>(mapping);
  if (!nb::hasattr(mapping, "keys")) fail("needs a dict, got {}", class_name(mapping));
  nb::dict dict;
  dict.update(mapping);
  return dict;
}

nb::object to_python(const Tensor& tensor) {
  import_numpy();
  return to_python(tensor, /*shared=*/false);
}

DataByName to_python(const NamedTensors& tensors) {
  nb::dict values;
  for (const auto& [name, tensor] : tensors) values[to_str(name)] = to_python(tensor);
  return values;
}

}  // namespace plait::python
