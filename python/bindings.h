// The module plait._core. Each file binds one part of the C++ API.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>

#include "plait/attributes.h"
#include "plait/op/check.h"
#include "plait/session.h"

namespace plait::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_types(nb::module_& m);
void bind_model(nb::module_& m);
void bind_builder(nb::module_& m);
void bind_session(nb::module_& m);
void bind_gradients(nb::module_& m);
void bind_training_options(nb::module_& m);
void bind_trainer(nb::module_& m);
void bind_custom_ops(nb::module_& m);
void bind_function_form(nb::module_& m);
void bind_bpe(nb::module_& m);
void bind_generator(nb::module_& m);
void bind_internals(nb::module_& m);

/// Any object, which the stub shows as the alias of that name in plait/_types.py. It is converted
/// by hand, so that a mistake gets a plait.Error that says what is wrong.
#define PLAIT_PYTHON_ALIAS(Name)                                    \
  class Name : public nb::object {                                  \
    NB_OBJECT_DEFAULT(Name, nb::object, "plait._types." #Name, any) \
    static bool any(PyObject*) { return true; }                     \
  }
PLAIT_PYTHON_ALIAS(Data);
PLAIT_PYTHON_ALIAS(DTypeLike);
PLAIT_PYTHON_ALIAS(Feeds);
PLAIT_PYTHON_ALIAS(ModelLike);
PLAIT_PYTHON_ALIAS(OperandLike);
PLAIT_PYTHON_ALIAS(Path);
PLAIT_PYTHON_ALIAS(ShapeLike);
PLAIT_PYTHON_ALIAS(Size);

/// The name of the object's class, for errors.
std::string class_name(nb::handle object);
/// From str or bytes. With to_str(), it keeps bytes that are not UTF-8.
std::string to_string(nb::handle text);
nb::str to_str(const std::string& text);
/// Whether it is a list, a tuple or a range.
bool is_list(nb::handle object);

/// Called in a catch block: throws an Error about `subject` in place of the Error, or of Python's
/// complaint about a value, that was caught.
[[noreturn]] void rethrow_about(const std::string& subject);

template <class Call>
auto without_gil(const Call& call) {
  const nb::gil_scoped_release unlocked;
  return call();
}

/// From str, bytes or os.PathLike.
std::string to_path(nb::handle path);
/// From anything that plait.load takes.
Model to_model(nb::handle source);

/// From a plait.Dim, a symbol's name, an integer, or None for unknown.
Dim to_dim(nb::handle size);
Dims to_dims(nb::handle sizes);
/// Whether it is a plait.Dim.
bool is_dim(nb::handle object);

}  // namespace plait::python
