// Models, and loading them.
#include "ir/graph.h"
#include "python/types.h"

namespace plait::python {
namespace {

// As a model's source, bytes are the file's content, and not its path.
bool is_path(nb::handle source) {
  return nb::isinstance<nb::str>(source) || nb::hasattr(source, "__fspath__");
}

Model load_bytes(nb::handle source, const std::string& folder) {
  // A bytes object cannot change while the GIL is released, as other buffers could.
  const nb::bytes bytes(source);
  const std::span view(static_cast<const std::byte*>(bytes.data()), bytes.size());
  const nb::gil_scoped_release unlocked;
  return load(view, folder);
}

Model load_any(nb::handle source, const std::string& folder) {
  if (nb::isinstance<Model>(source)) return nb::cast<const Model&>(source);
  if (is_path(source)) {
    const std::string path = to_path(source);
    const nb::gil_scoped_release unlocked;
    return load(path);
  }
  if (PyObject_CheckBuffer(source.ptr())) return load_bytes(source, folder);
  if (nb::hasattr(source, "SerializeToString")) {
    return load_bytes(source.attr("SerializeToString")(), folder);
  }
  fail("a model needs to be a plait.Model, a path, bytes or an onnx.ModelProto, got {}",
       class_name(source));
}

void save(const Model& model, const Path& path) {
  const std::string file = to_path(path);
  const nb::gil_scoped_release unlocked;
  model.save(file);
}

nb::bytes to_bytes(const Model& model) {
  const std::string bytes = model.to_bytes();
  return nb::bytes(bytes.data(), bytes.size());
}

std::string draw(const Model& model) {
  return without_gil([&] { return model.to_svg(); });
}

// A larger picture would stall the browser. Given None, a notebook shows the repr.
std::optional<std::string> draw_for_notebook(const Model& model) {
  constexpr size_t kMaxBytes = 4 << 20;
  std::string svg = draw(model);
  return svg.size() <= kMaxBytes ? std::optional(std::move(svg)) : std::nullopt;
}

std::string describe_ports(const std::vector<Port>& ports) {
  std::string text;
  for (const Port& port : ports) {
    text += message("{}{}: {}", text.empty() ? "" : ", ", port.name, port.type);
  }
  return text;
}

void bind_port(nb::module_& m) {
  nb::class_<Port> port(m, "Port", "A model's input or output.");
  def_dtype_and_shape(port, [](const Port& self) -> const Type& { return self.type; });
  port.def_prop_ro("name", [](const Port& self) { return to_str(self.name); })
      .def_ro("type", &Port::type)
      .def_ro("has_default", &Port::has_default,
              "For an input: the model holds a value for it, so it need not be fed.")
      .def("__repr__", [](const Port& self) { return to_str(describe_ports({self})); });
}

}  // namespace

std::string to_path(nb::handle path) {
  if (!is_path(path) && !nb::isinstance<nb::bytes>(path)) {
    fail("needs a path, got {}", class_name(path));
  }
  std::string bytes = to_string(nb::module_::import_("os").attr("fsencode")(path));
  require(bytes.find('\0') == std::string::npos, "a path cannot hold a null character");
  return bytes;
}

Model to_model(nb::handle source) {
  return load_any(source, "");
}

void bind_model(nb::module_& m) {
  bind_port(m);
  nb::class_<Model>(m, "Model", "A finished graph with its weights. It never changes.")
      .def_prop_ro("inputs", &Model::inputs)
      .def_prop_ro("outputs", &Model::outputs)
      .def(
          "weights", [](const Model& self) { return to_python(self.weights()); },
          "A copy of each weight, by name.")
      .def(
          "to_text", [](const Model& self) { return to_str(self.to_text()); },
          "The graph as readable text.")
      .def("to_svg", draw, "The graph as an SVG picture, which is also how a notebook shows it.")
      .def("_repr_svg_", draw_for_notebook)
      .def("save", save, "path"_a,
           "Write an ONNX file, atomically. Weights that do not fit in one go to a file beside it.")
      .def("to_bytes", to_bytes, "The bytes of an ONNX file.")
      .def("__repr__", [](const Model& self) {
        return to_str(message("<plait.Model ({}) -> ({})>", describe_ports(self.inputs()),
                              describe_ports(self.outputs())));
      });
  m.def(
      "load",
      [](const ModelLike& source, const std::optional<Path>& folder) {
        return load_any(source, folder ? to_path(*folder) : "");
      },
      "source"_a, "folder"_a = nb::none(),
      R"(Read an ONNX model from a path, bytes or an onnx.ModelProto.

External data is looked for beside the file, or else in `folder`.)");
}

}  // namespace plait::python
