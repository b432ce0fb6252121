// The module's entry, its exception, and the conversions of text.
#include <unistd.h>

#include "base/memory.h"
#include "base/warning.h"
#include "plait/version.h"
#include "python/bindings.h"
#include "python/cuda_array.h"
#include "runtime/execute/stopping.h"

namespace plait::python {
namespace {

// A message may quote a damaged file, so it need not be UTF-8.
void translate_error(const std::exception_ptr& thrown, void* error_class) {
  try {
    with_memory_errors([&] { std::rethrow_exception(thrown); });
  } catch (const Error& error) {
    if (PyErr_Occurred()) return;  // a signal handler's exception has ended the run
    const std::string_view text = error.what();
    const nb::object decoded =
        nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    PyErr_SetObject(static_cast<PyObject*>(error_class), decoded.ptr());
  }
}

void bind_error(nb::module_& m) {
  const std::string name = to_string(m.attr("__name__")) + ".Error";
  PyObject* error_class = PyErr_NewExceptionWithDoc(
      name.c_str(), "The one exception that plait raises. Its message names the cause.",
      PyExc_RuntimeError, nullptr);
  m.attr("Error") = nb::handle(error_class);
  nb::register_exception_translator(translate_error, error_class);
}

void warn_in_python(const std::string& text) {
  const nb::gil_scoped_acquire locked;
  if (PyErr_WarnEx(PyExc_RuntimeWarning, text.c_str(), 1) < 0) nb::raise_python_error();
}

// Python runs its handlers, such as the one for Ctrl-C, only on the main thread.
void handle_signals() {
  if (gettid() != getpid() || !nb::is_alive()) return;
  const nb::gil_scoped_acquire locked;
  require(!PyErr_Occurred() && PyErr_CheckSignals() == 0, "the run was interrupted");
}

}  // namespace

std::string class_name(nb::handle object) {
  return Py_TYPE(object.ptr())->tp_name;
}

std::string to_string(nb::handle text) {
  if (nb::isinstance<nb::str>(text)) {
    const nb::object bytes =
        nb::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
    if (!bytes.is_valid()) nb::raise_python_error();
    return to_string(bytes);
  }
  if (!nb::isinstance<nb::bytes>(text)) fail("needs a string, got {}", class_name(text));
  const auto bytes = nb::borrow<nb::bytes>(text);
  return {bytes.c_str(), bytes.size()};
}

nb::str to_str(const std::string& text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (!decoded) nb::raise_python_error();
  return nb::steal<nb::str>(decoded);
}

bool is_list(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr());
}

void rethrow_about(const std::string& subject) {
  try {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", subject, error.what());
  } catch (const nb::python_error& error) {
    const bool is_about_value = error.matches(PyExc_TypeError) || error.matches(PyExc_ValueError) ||
                                error.matches(PyExc_OverflowError);
    if (!is_about_value) throw;
    fail("{}: {}", subject, to_string(nb::str(error.value())));
  }
}

}  // namespace plait::python

NB_MODULE(_core, m) {
  using namespace plait::python;
  // Objects that are still alive at exit are no fault of the user's.
  nb::set_leak_warnings(false);
  m.doc() = "The compiled part of plait. Use it through the plait package.";
  m.def("version", &plait::version);
  plait::set_warning_handler(warn_in_python);
  plait::set_interrupt_handler(handle_signals);
  bind_error(m);
  bind_types(m);
  bind_cuda_array(m);
  bind_model(m);
  bind_builder(m);
  bind_session(m);
  bind_gradients(m);
  bind_training_options(m);
  bind_trainer(m);
  bind_custom_ops(m);
  bind_function_form(m);
  bind_bpe(m);
  bind_generator(m);
  bind_internals(m);
}
