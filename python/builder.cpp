// Values, and the core of the Builder, to which plait/_builder.py adds the typed methods.
#include "plait/builder.h"

#include <algorithm>

#include "builder/scope.h"
#include "python/attributes.h"
#include "python/types.h"

namespace plait::python {
namespace {

bool holds(nb::handle operand, bool (*test)(nb::handle), int depth = 0) {
  constexpr int kMostAxes = 64;  // of a NumPy array
  if (!is_list(operand)) return test(operand);
  require(depth < kMostAxes, "lists nest more than {} deep", kMostAxes);
  for (const nb::handle item : operand) {
    if (holds(item, test, depth + 1)) return true;
  }
  return false;
}

// A plain string names a symbolic size, unless the input may be a tensor of strings.
Operand to_operand(nb::handle operand, bool may_be_text) {
  if (operand.is_none()) return {};
  if (nb::isinstance<Value>(operand)) return nb::cast<const Value&>(operand);
  require(!holds(operand, nb::isinstance<Value>),
          "a list cannot hold values: join them with concat, or pick one of a node's outputs");
  const bool has_text = holds(operand, nb::isinstance<nb::str>);
  if (has_text && (!may_be_text || holds(operand, is_dim))) {
    return is_list(operand) ? Operand(to_dims(operand)) : Operand(to_dim(operand));
  }
  if (is_list(operand) && nb::len(operand) == 0) return Ints{};
  const Tensor tensor = to_tensor(operand);
  const bool is_plain =
      is_list(operand) || PyLong_Check(operand.ptr()) || PyFloat_Check(operand.ptr());
  return is_plain && tensor.dtype() != DType::String ? Operand::numbers(tensor) : tensor;
}

bool may_be_text(const Signature& signature, size_t position) {
  if (signature.inputs.empty()) return false;
  const Parameter& parameter = signature.input(position);
  return (parameter.types ? *parameter.types : signature.shared).allows(DType::String);
}

std::vector<Value> add_node(Builder& b, const std::string& op, const nb::sequence& inputs,
                            const nb::dict& attributes, int outputs, const std::string& name) {
  const Signature& signature = registry().get(op).signature;
  Operands operands;
  for (const nb::handle input : inputs) {
    try {
      operands.push_back(to_operand(input, may_be_text(signature, operands.size())));
    } catch (...) {
      rethrow_about(message("{}: input {}", op, operands.size()));
    }
  }
  // ONNX has turned many attributes into inputs, such as a reduction's axes. Either way will do.
  nb::dict rest;
  for (const auto [key, value] : attributes) {
    if (value.is_none()) continue;
    const std::string keyword = to_string(key);
    const size_t position =
        std::ranges::find(signature.inputs, keyword, &Parameter::name) - signature.inputs.begin();
    const bool is_input = nb::len(inputs) <= position && position < signature.inputs.size();
    if (signature.attribute(keyword) || !is_input) {
      rest[key] = value;
      continue;
    }
    try {
      operands.resize(std::max(operands.size(), position + 1));
      operands[position] = to_operand(value, may_be_text(signature, position));
    } catch (...) {
      rethrow_about(message("{}: attribute '{}'", op, keyword));
    }
  }
  return b.op(op, operands, to_attributes(signature, rest), {.outputs = outputs, .name = name});
}

// The node goes to the innermost builder that one of the values belongs to.
Value apply(const char* op, const Value& self, nb::handle other, bool reflected) {
  Scope* scope = &Scope::of(self);
  if (nb::isinstance<Value>(other)) {
    Scope& others = Scope::of(nb::cast<const Value&>(other));
    if (others.depth() > scope->depth()) scope = &others;
  }
  Operands operands{self, Operand()};
  try {
    operands[1] = to_operand(other, /*may_be_text=*/false);
  } catch (...) {
    rethrow_about(op);
  }
  if (reflected) std::swap(operands[0], operands[1]);
  return scope->builder().op(op, operands);
}

void def_operator(nb::class_<Value>& value, const char* name, const char* reflected_name,
                  const char* op) {
  value.def(name, [op](const Value& a, const OperandLike& b) { return apply(op, a, b, false); });
  value.def(reflected_name,
            [op](const Value& a, const OperandLike& b) { return apply(op, a, b, true); });
}

void bind_value(nb::module_& m) {
  nb::class_<Value> value(m, "Value", "A value in a graph under construction.");
  def_dtype_and_shape(value, [](const Value& self) -> const Type& { return self.type(); });
  value.def_prop_ro("type", [](const Value& self) { return self.type(); })
      .def_prop_ro(
          "rank",
          [](const Value& self) {
            return self.type().shape ? std::optional(self.rank()) : std::nullopt;
          },
          "None if it is known only at run time.")
      .def_prop_ro(
          "name", [](const Value& self) { return to_str(self.name()); }, "Empty if it has none.")
      .def("__neg__", [](const Value& self) { return -self; })
      .def(
          "__eq__", [](const Value& a, const Value& b) { return a == b; }, nb::is_operator(),
          nb::sig("def __eq__(self, arg: object, /) -> bool"))
      .def("__hash__", &Scope::id_of)
      .def("__repr__", [](const Value& self) {
        const std::string label = self.name().empty() ? "" : self.name() + ": ";
        return to_str(message("<plait.Value {}{}>", label, self.type()));
      });
  def_operator(value, "__add__", "__radd__", "Add");
  def_operator(value, "__sub__", "__rsub__", "Sub");
  def_operator(value, "__mul__", "__rmul__", "Mul");
  def_operator(value, "__truediv__", "__rtruediv__", "Div");
  def_operator(value, "__pow__", "__rpow__", "Pow");
  def_operator(value, "__matmul__", "__rmatmul__", "MatMul");
  // Makes `array * value` come here, where NumPy would multiply each element by the value.
  value.attr("__array_ufunc__") = nb::none();
}

Value add_weight(Builder& b, const std::string& name, const Data& array) {
  Borrower borrower;
  Tensor tensor;
  try {
    tensor = borrower.read(array, {});
  } catch (...) {
    rethrow_about(message("weight '{}'", name));
  }
  return b.weight(name, tensor);
}

}  // namespace

void bind_builder(nb::module_& m) {
  bind_value(m);
  nb::class_<Builder>(m, "Builder")
      .def(nb::init<>())
      .def("__init__",
           [](Builder* self, const ModelLike& model) { new (self) Builder(to_model(model)); })
      .def("__init__", [](Builder* self, const ModelLike& model,
                          const Strings& up_to) { new (self) Builder(to_model(model), up_to); })
      .def("input", nb::overload_cast<const std::string&, Type>(&Builder::input))
      .def("weight", add_weight)
      .def("output", &Builder::output)
      .def("name", &Builder::name)
      .def("value", [](const Builder& self, const std::string& name) { return self.value(name); })
      .def("subgraph", &Builder::subgraph)
      .def("build", &Builder::build)
      .def("op", add_node,
           nb::sig("def op(self, op: str, inputs: collections.abc.Sequence[object], attributes: "
                   "dict[str, typing.Any], outputs: int, name: str, /) -> list[Value]"));
}

}  // namespace plait::python
