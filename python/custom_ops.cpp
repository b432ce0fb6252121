// Ops whose rules are Python functions, plug-ins, and check_op. plait/_custom_op.py is the front.
#include <algorithm>
#include <set>

#include "ir/convert.h"
#include "ir/op.h"
#include "plait/check_op.h"
#include "plait/plugin.h"
#include "python/arrays.h"
#include "python/attributes.h"

namespace plait::python {
namespace {

nb::object or_none(nb::handle object) {
  return object ? nb::borrow(object) : nb::none();
}

// Runs `body` with the GIL, from any thread, and turns Python's exceptions into Errors.
template <class Body>
auto with_python(const Body& body) {
  require(nb::is_alive(), "Python is shutting down");
  const nb::gil_scoped_acquire locked;
  try {
    return body();
  } catch (const nb::python_error& error) {
    // The run ends with an Error, and Python then raises the interrupt again.
    const bool interrupted = error.matches(PyExc_KeyboardInterrupt);
    const nb::object describe = nb::module_::import_("plait._custom_op").attr("describe_exception");
    const std::string text =
        to_string(describe(error.type(), or_none(error.value()), or_none(error.traceback())));
    if (interrupted) PyErr_SetInterrupt();
    throw Error(text);
  }
}

bool lacks_rank(const Type& type) {
  return type.kind == Kind::Tensor && !type.shape;
}

// A rule that fails while an input's rank is unknown is tried again when a run has shown it.
template <class Body>
auto when_ranks_allow(const std::vector<Value>& inputs, const Body& body) {
  try {
    return with_python(body);
  } catch (const Error& error) {
    const auto unranked = [](const Value& input) { return input && lacks_rank(input.type()); };
    if (std::ranges::any_of(inputs, unranked)) throw NotYetKnown(error.what());
    throw;
  }
}

// An item for each input in the signature, of which one that is absent is None.
template <class Make>
nb::list arguments(const Signature& signature, int given, const Make& make) {
  nb::list items;
  for (int i = 0; i < given; ++i) items.append(make(i));
  for (size_t i = given; i < signature.inputs.size() && !signature.inputs[i].variadic; ++i) {
    items.append(nb::none());
  }
  return items;
}

nb::list values_to_python(const Signature& signature, const std::vector<Value>& values) {
  return arguments(signature, static_cast<int>(values.size()), [&](int i) {
    return values[i] ? nb::cast(values[i], nb::rv_policy::copy) : nb::none();
  });
}

Results values_from_python(nb::handle items) {
  Results values;
  for (const nb::handle item : items) {
    require(item.is_none() || nb::isinstance<Value>(item), "its rule must return Values, got {}",
            class_name(item));
    values.push_back(item.is_none() ? Value() : nb::cast<Value>(item));
  }
  return values;
}

// A rule returns its only result as it is, and several in a list or a tuple.
nb::list results_of(const Signature& signature, const nb::object& returned, int needed) {
  nb::list results;
  if (signature.outputs.size() == 1 && !signature.outputs[0].variadic) {
    results.append(returned);
  } else {
    require(is_list(returned), "needs a tuple with an item for each output, got {}",
            class_name(returned));
    results.extend(returned);
  }
  require(std::ssize(results) >= needed, "needs {} results, got {}", needed, results.size());
  return results;
}

// NumPy widens freely, so a result may be of any type of the same kind as the output's.
bool may_narrow(DType from, DType to) {
  return from == to || (is_float(from) && is_float(to)) || (is_integer(from) && is_integer(to));
}

// The rules of one op. They call the methods of a plait._custom_op._Rules, which is never freed:
// graphs may outlive the op's definition, and the registry outlives the interpreter.
class PythonRules {
 public:
  PythonRules(Signature signature, nb::handle rules)
      : signature_(std::move(signature)), rules_(rules.inc_ref()) {}

  void shape(ShapeContext& c) const {
    for (int i = 0; i < c.input_count(); ++i) {
      if (c.has_input(i) && lacks_rank(c.input(i))) throw NotYetKnown("an input's rank is unknown");
    }
    with_python([&] {
      const nb::list types = arguments(signature_, c.input_count(), [&](int i) {
        return c.has_input(i) ? nb::cast(Type(c.input(i))) : nb::none();
      });
      const nb::list shapes =
          results_of(signature_, call("shape", types, c.attrs()), c.output_count());
      for (int i = 0; i < c.output_count(); ++i) {
        if (nb::isinstance<Type>(shapes[i])) {
          c.output(i) = nb::cast<Type>(shapes[i]);
        } else {
          c.set_shape(i, to_dims(shapes[i]));
        }
        require(c.output(i).dtype != DType::Undefined,
                "the signature leaves the type of output '{}' open: name one there, as in "
                "'{}[float32]', or give a shape rule that returns a plait.Type",
                signature_.output(i).name, signature_.output(i).name);
      }
    });
  }

  void kernel(KernelContext& c, bool makes_outputs) const {
    with_python([&] {
      // Copies, since Python may keep or change what it is given.
      const nb::list arrays = arguments(signature_, c.input_count(), [&](int i) {
        return c.has_input(i) ? to_python(c.input(i).clone()) : nb::none();
      });
      const nb::list results =
          results_of(signature_, call("kernel", arrays, c.attrs()), c.output_count());
      for (int i = 0; i < c.output_count(); ++i) {
        Tensor& output = c.output(i);
        Borrower borrower;
        const Tensor result = borrower.read(results[i], {.dtype = output.dtype()});
        const bool fits =
            result.kind() == Kind::Tensor && may_narrow(result.dtype(), output.dtype());
        require(fits && (makes_outputs || result.shape() == output.shape()),
                "the kernel gave {} for output {}, but the shape rule says {}",
                result.kind() == Kind::None ? "None" : plait::to_string(result), i,
                makes_outputs ? plait::to_string(output.dtype()) : plait::to_string(output));
        if (makes_outputs) {
          c.set_output(i, result.astype(output.dtype()));
        } else {
          copy_elements(result.astype(output.dtype()), output);
        }
      }
    });
  }

  Results decompose(Builder& b, const OpCall& op) const {
    return when_ranks_allow(op.inputs, [&] {
      const nb::object parts = rules_.attr("decompose")(
          Builder(b), values_to_python(signature_, op.inputs), to_python(signature_, op.attrs));
      Results results = values_from_python(results_of(signature_, parts, op.output_count));
      require(std::ranges::count(results.begin(), results.begin() + op.output_count, Value()) == 0,
              "its decomposition returned None");
      return results;
    });
  }

  void gradient(Builder& b, GradContext& g) const {
    std::vector<Value> output_grads;
    for (int i = 0; i < g.output_count(); ++i) output_grads.push_back(g.output_grad(i));
    const Results gradients = when_ranks_allow(g.node().inputs(), [&] {
      return values_from_python(rules_.attr("gradient")(
          Builder(b), values_to_python(signature_, g.node().inputs()), g.node().outputs(),
          to_python(signature_, g.attrs()), output_grads));
    });
    require(std::ssize(gradients) >= g.input_count(),
            "its rule must return a gradient or None for each of {} inputs, but returned {}",
            g.input_count(), gradients.size());
    for (int i = 0; i < g.input_count(); ++i) {
      if (gradients[i]) g.set(i, gradients[i]);
    }
  }

 private:
  nb::object call(const char* rule, const nb::list& inputs, const Attributes& attrs) const {
    return rules_.attr(rule)(inputs, to_python(signature_, attrs));
  }

  Signature signature_;
  nb::handle rules_;
};

// Python may define one of its own ops again, as a notebook does. The GIL guards this.
std::set<const Op*> python_ops;

std::string define_op(const std::string& signature, nb::handle object, bool is_composite,
                      bool has_gradient, bool makes_outputs, bool random) {
  std::string name;
  const auto define = [&](OpRegistry& r) {
    Op& op = as_op(r.define(signature));
    name = op.name();
    for (const char* keyword : {"name", "outputs"}) {
      require(!op.signature.attribute(keyword),
              "the op {} cannot have an attribute '{}', which is a keyword of Builder.op", name,
              keyword);
    }
    const auto rules = std::make_shared<PythonRules>(op.signature, object);
    if (is_composite) {
      op.decompose([=](Builder& b, const OpCall& call) { return rules->decompose(b, call); });
    } else {
      op.shape([=](ShapeContext& c) { rules->shape(c); });
      op.kernel([=](KernelContext& c) { rules->kernel(c, makes_outputs); });
    }
    if (has_gradient) op.gradient([=](Builder& b, GradContext& g) { rules->gradient(b, g); });
    if (makes_outputs) op.with(Trait::MakesOutputs);
    if (random) op.with(Trait::Random);
  };
  register_ops(define, [](const Op& taken) { return python_ops.contains(&taken); });
  python_ops.insert(&registry().get(name));
  return name;
}

Strings check(const std::string& op, const nb::sequence& inputs, const nb::dict& attributes,
              nb::handle reference, int outputs, std::optional<double> tolerance) {
  const Signature& signature = registry().get(op).signature;
  std::vector<Tensor> tensors;
  try {
    for (const nb::handle input : inputs) tensors.push_back(to_tensor(input));
  } catch (...) {
    rethrow_about(message("{}: input {}", op, tensors.size()));
  }
  OpCheckOptions options{to_attributes(signature, attributes), {}, outputs, tolerance};
  const auto expected = [&](const std::vector<Tensor>& given) {
    return with_python([&] {
      const nb::list arrays = arguments(signature, static_cast<int>(given.size()),
                                        [&](int i) { return to_python(given[i].clone()); });
      const nb::object returned =
          reference(*arrays, **to_python(signature, signature.complete(options.attributes)));
      std::vector<Tensor> results;
      if (!is_list(returned)) return std::vector{to_tensor(returned)};
      for (const nb::handle item : returned) results.push_back(to_tensor(item));
      return results;
    });
  };
  if (!reference.is_none()) options.reference = expected;
  const nb::gil_scoped_release unlocked;
  return check_op(op, tensors, options);
}

}  // namespace

void bind_custom_ops(nb::module_& m) {
  m.def("define_op", define_op, "signature"_a, "rules"_a, "is_composite"_a, "has_gradient"_a,
        "makes_outputs"_a, "random"_a);
  m.def("check_op", check, "op"_a, "inputs"_a, "attributes"_a, "reference"_a.none(), "outputs"_a,
        "tolerance"_a.none(),
        nb::sig("def check_op(op: str, inputs: collections.abc.Sequence[object], attributes: "
                "dict[str, typing.Any], reference: object, outputs: int, tolerance: float | None) "
                "-> list[str]"));
  m.def(
      "load_plugin", [](const Path& path) { load_plugin(to_path(path)); }, "path"_a,
      R"(Load a shared library of ops and patterns, for good. Loading one again does nothing.

A file that is not a plug-in for this release of plait is refused before any of its code runs.)");
}

}  // namespace plait::python
