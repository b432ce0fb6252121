// What tests, tools and the package itself need beyond the public API.
#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "autodiff/rules.h"
#include "base/parallel.h"
#include "builder/verifier.h"
#include "ir/op.h"
#include "ir/survey.h"
#include "patterns/patterns.h"
#include "plait/metadata.h"
#include "python/arrays.h"
#include "python/types.h"
#include "runtime/backend/backend.h"
#include "runtime/backend/device.h"
#include "runtime/execute/program.h"
#include "training/parameters/restoration.h"
#include "training/step_graph.h"
#include "training/weights.h"

namespace plait::python {
namespace {

using Record = nb::typed<nb::dict, nb::str, nb::any>;

nb::list describe_parameters(const std::vector<Parameter>& parameters) {
  nb::list records;
  for (const Parameter& parameter : parameters) {
    nb::dict record;
    record["name"] = parameter.name;
    record["types"] = parameter.types ? nb::object(to_str(parameter.types->text)) : nb::none();
    record["optional"] = parameter.optional;
    record["variadic"] = parameter.variadic;
    records.append(record);
  }
  return records;
}

std::map<std::string, Record> describe_registry() {
  std::map<std::string, Record> records;
  for (const Op* op : registry().all()) {
    Strings attributes;
    for (const AttributeSpec& spec : op->signature.attributes) attributes.push_back(spec.name);
    nb::dict record;
    record["domain"] = op->domain;
    record["types"] = op->signature.shared.text;
    record["inputs"] = describe_parameters(op->signature.inputs);
    record["outputs"] = describe_parameters(op->signature.outputs);
    record["attributes"] = attributes;
    record["shape"] = static_cast<bool>(op->shape_rule);
    record["kernel"] = static_cast<bool>(op->reference_kernel);
    record["decomposition"] = static_cast<bool>(op->decomposition);
    record["gradient"] = static_cast<bool>(op->gradient_rule);
    record["differentiable"] = has_gradient(*op);
    record["no_gradient"] = op->no_gradient_reason;
    record["random"] = op->has(Trait::Random);
    records.emplace(op->name(), record);
  }
  return records;
}

// The keys are the fields of ONNX Runtime's ModelMetadata.
Record describe_metadata(const Model& model) {
  const ModelMetadata about = metadata(model);
  nb::dict properties;
  for (const auto& [key, value] : about.properties) properties[to_str(key)] = to_str(value);
  nb::dict record;
  record["graph_name"] = to_str(about.graph_name);
  record["producer_name"] = to_str(about.producer);
  record["domain"] = to_str(about.domain);
  record["description"] = to_str(about.description);
  record["version"] = about.version;
  record["custom_metadata_map"] = properties;
  return record;
}

NumpyDType dtype_of_number(int number) {
  require(number > 0 && number <= static_cast<int>(DType::Int2), "{} is no element type of ONNX's",
          number);
  return nb::borrow<NumpyDType>(to_numpy_dtype(static_cast<DType>(number)));
}

Model simplified(const ModelLike& model, const Strings& disabled) {
  return model_of(simplify(graph_of(to_model(model)), disabled));
}

Model decomposed(const ModelLike& model) {
  const Pattern everything = decomposing_pattern([](const NodeRef&) { return true; });
  return model_of(rewrite(graph_of(to_model(model)), {everything}));
}

Model lowered(const ModelLike& model, const Strings& disabled, bool optimize,
              const std::string& device, const std::string& precision) {
  SessionOptions options{.device = device, .optimize = optimize, .disabled_patterns = disabled};
  options.precision = precision;
  // The graph may hold ops that belong to the back end.
  struct Lowered {
    std::shared_ptr<const Backend> backend;
    Graph graph;
  };
  const auto held = std::make_shared<Lowered>(make_backend(options));
  held->graph = held->backend->lower(specialize(graph_of(to_model(model)), options));
  return model_of({held, &held->graph});
}

std::shared_ptr<const DeviceBackend> cuda_backend() {
  return std::static_pointer_cast<const DeviceBackend>(make_backend({.device = "cuda"}));
}

std::optional<std::string> why_no_cuda() {
  try {
    cuda_backend()->require_device();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

Strings computed_on_host(const ModelLike& model) {
  const std::shared_ptr<const DeviceBackend> backend = cuda_backend();
  const Graph graph = backend->lower(specialize(graph_of(to_model(model)), {}));
  Strings ops;
  for (const HostNode& node : host_nodes(graph, *backend)) {
    if (!node.is_shape_arithmetic) ops.push_back(node.op);
  }
  return ops;
}

Model step_of(const ModelLike& model, const Loss& loss, const Optimizer& optimizer,
              std::optional<double> clip_norm) {
  const TrainerOptions options{
      .loss = loss, .optimizer = optimizer, .clip_norm = clip_norm, .device = "cuda"};
  const Objective objective(with_nodes_as_weights(graph_of(to_model(model))), options);
  return model_of(StepGraph(objective, update_rule(optimizer), options, nullptr).graph);
}

}  // namespace

void bind_internals(nb::module_& m) {
  m.def("registry", describe_registry, "Each op's signature, and which rules it has.");
  m.def(
      "undefined_ops", [] { return registry().undefined(); },
      "The ops that have a signature and no meaning.");
  m.def("pattern_names", pattern_names);
  m.def("fast_kernel_ops", fast_kernel_ops);
  m.def("metadata", describe_metadata, "model"_a);
  m.def("declared_outputs", declared_outputs, "model"_a,
        "The outputs, with the names that the model's file gives their sizes.");
  m.def("dtype_of_number", dtype_of_number, "number"_a, "The type that ONNX gives this number.");
  m.def(
      "number_of_dtype", [](nb::handle dtype) { return static_cast<int>(to_dtype(dtype)); },
      "dtype"_a);
  m.def("view_of", view_of, "tensor"_a, "An array over the memory of a dense DLPack tensor.");
  m.def("verify", [](const Model& model) { verify(graph_of(model)); }, "model"_a);
  m.def("simplify", simplified, "model"_a, "disabled"_a = nb::tuple(),
        "The model after the rewrites that suit every device.");
  m.def("decompose", decomposed, "model"_a,
        "The model with each op that has a decomposition replaced by it, kernel or no kernel.");
  m.def("lower", lowered, "model"_a, "disabled"_a = nb::tuple(), "optimize"_a = true,
        "device"_a = "cpu", "precision"_a = "fp32",
        "The graph that a Session would run. It serves only to be looked at.");
  m.def("default_threads", [] { return default_threads(); });
  m.def("why_no_cuda", why_no_cuda, "What keeps a Session from running on CUDA; None if nothing.");
  m.def(
      "host_ops", [] { return host_ops(*cuda_backend()); },
      "The registered ops that the CUDA back end leaves to the host.");
  m.def("host_nodes", computed_on_host, "model"_a,
        "The ops of the nodes that the CUDA back end leaves to the host, shape arithmetic aside.");
  m.def("step_of", step_of, "model"_a, "loss"_a, "optimizer"_a, "clip_norm"_a = nb::none(),
        "The graph of a Trainer's step on CUDA, before it is lowered.");
  m.def(
      "op_counts", [](const Model& model) { return count_ops(graph_of(model)); }, "model"_a,
      "How many nodes of each op there are, in bodies too.");
}

}  // namespace plait::python
