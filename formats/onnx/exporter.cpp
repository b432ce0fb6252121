#include "formats/onnx/exporter.h"

#include <algorithm>
#include <unordered_set>

#include "formats/error_context.h"
#include "formats/onnx/domains.h"
#include "formats/onnx/node_order.h"
#include "formats/onnx/notes.h"
#include "formats/onnx/schemas.h"
#include "formats/onnx/standard_form.h"
#include "ir/op.h"
#include "ir/survey.h"
#include "plait/version.h"

namespace plait {
namespace {

class NamePool {
 public:
  void reserve(const std::string& name) { taken_.try_emplace(name); }

  /// The name itself if it is free, else with a number.
  std::string claim(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.try_emplace(name).second) name = message("{}_{}", wanted, ++taken_[wanted]);
    return name;
  }

 private:
  /// With the last number that was appended to each.
  std::unordered_map<std::string, int> taken_;
};

/// Where nodes are written. A graph shares its pools with its bodies, which ONNX does not allow to
/// reuse an outer name.
struct Target {
  NodeProtos& nodes;
  NamePool& values;
  NamePool& node_names;

  onnx::NodeProto& add(std::string_view op, const Strings& inputs,
                       const std::string& output) const {
    onnx::NodeProto& node = *nodes.Add();
    node.set_op_type(op);
    for (const std::string& input : inputs) node.add_input(input);
    node.add_output(output);
    return node;
  }
};

/// A graph that is being written, with the names that its values have been given so far.
struct Source {
  const Graph& graph;
  Strings names = Strings(graph.values.size());

  Strings names_of(const std::vector<ValueId>& values) const {
    Strings result;
    for (const ValueId value : values) result.push_back(value == kAbsent ? "" : names[value]);
    return result;
  }
};

void describe_value(onnx::ValueInfoProto& info, const std::string& name, const Type& type) {
  info.set_name(name);
  if (type.dtype != DType::Undefined) write_type(type, *info.mutable_type());
}

class Exporter {
 public:
  Exporter(const Graph& graph, onnx::ModelProto& model) : main_(graph), model_(model) {}

  std::vector<LargeTensor> run() {
    write_main_graph(*model_.mutable_graph());
    write_metadata(main_.metadata);
    model_.set_ir_version(ir_version_for(opsets_[""]));
    if (main_.metadata.notes) write_notes(*main_.metadata.notes, model_);
    write_opsets(model_);
    for (onnx::FunctionProto& function : *model_.mutable_functions()) write_opsets(function);
    return writer_.large_tensors();
  }

 private:
  void write_metadata(const Graph::Metadata& metadata) {
    model_.set_producer_name(metadata.producer.empty() ? "plait" : metadata.producer);
    if (metadata.producer.empty()) model_.set_producer_version(version());
    model_.set_domain(metadata.domain);
    model_.set_doc_string(metadata.description);
    model_.set_model_version(metadata.version);
    for (const auto& [key, value] : metadata.properties) {
      onnx::StringStringEntryProto& entry = *model_.add_metadata_props();
      entry.set_key(key);
      entry.set_value(value);
    }
  }

  template <class Proto>
  void write_opsets(Proto& proto) const {
    for (const auto& [domain, version] : opsets_) {
      onnx::OperatorSetIdProto& opset = *proto.add_opset_import();
      opset.set_domain(domain);
      opset.set_version(version);
    }
  }

  void use_opset(const std::string& domain, int version) {
    opsets_[domain] = std::max(opsets_[domain], version);
  }

  void write_main_graph(onnx::GraphProto& proto) {
    NamePool values;
    NamePool node_names;
    const Target target{*proto.mutable_node(), values, node_names};
    Source source{main_};
    for (const auto& [name, value] : main_.names) {
      values.reserve(name);
      if (main_.values[value].name == name) source.names[value] = name;
    }
    for (const Graph::Output& output : main_.outputs) values.reserve(output.name);

    proto.set_name(main_.name.empty() ? "main" : main_.name);
    const auto add_initializer = [&](ValueId value, const Tensor& tensor) {
      onnx::TensorProto& initializer = *proto.add_initializer();
      initializer.set_name(source.names[value]);
      writer_.write(tensor, initializer);
    };
    for (const Graph::Input& input : main_.inputs) {
      describe_value(*proto.add_input(), source.names[input.value], main_.fact(input.value));
      if (input.fallback) add_initializer(input.value, *input.fallback);
    }
    for (const ValueId weight : main_.weights) add_initializer(weight, *main_.fact(weight).value);
    write_nodes(source, target, needed_or_named_nodes(main_));
    for (const Graph::Output& output : main_.outputs) {
      const std::string& computed = source.names[output.value];
      if (computed != output.name) target.add("Identity", {computed}, output.name);
      describe_value(*proto.add_output(), output.name, saved_type(main_, output, false));
    }
  }

  /// Writes a closed graph whose inputs have these names, and returns its outputs' names. Each
  /// output is made by a node of its own, as ONNX's bodies and functions need.
  Strings write_closed(const Graph& graph, const Strings& inputs, const Target& target) {
    Source source{graph};
    for (size_t i = 0; i < inputs.size(); ++i) source.names[graph.inputs[i].value] = inputs[i];
    write_nodes(source, target, live_nodes(graph));
    Strings outputs;
    std::unordered_set<ValueId> returned;
    for (const Graph::Output& output : graph.outputs) {
      outputs.push_back(source.names[output.value]);
      if (graph.values[output.value].producer == kNoNode || !returned.insert(output.value).second) {
        outputs.back() = target.values.claim("result");
        target.add("Identity", {source.names[output.value]}, outputs.back());
      }
    }
    return outputs;
  }

  void write_body(const Graph& body, const Strings& captures, const Target& outer,
                  onnx::GraphProto& proto) {
    proto.set_name(body.name.empty() ? "body" : body.name);
    Strings inputs;
    for (size_t i = 0; i < body.inputs.size() - captures.size(); ++i) {
      const ValueInfo& input = body.values[body.inputs[i].value];
      inputs.push_back(outer.values.claim(input.name.empty() ? "input" : input.name));
      describe_value(*proto.add_input(), inputs.back(), input.fact);
    }
    inputs.insert(inputs.end(), captures.begin(), captures.end());
    const Strings outputs =
        write_closed(body, inputs, {*proto.mutable_node(), outer.values, outer.node_names});
    for (size_t i = 0; i < outputs.size(); ++i) {
      describe_value(*proto.add_output(), outputs[i], saved_type(body, body.outputs[i], true));
    }
  }

  void write_nodes(Source& source, const Target& target, const std::vector<bool>& wanted) {
    for (const ValueInfo& value : source.graph.values) use_opset("", opset_for(value.fact.dtype));
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) continue;
      const Node& node = source.graph.nodes[i];
      for (const ValueId output : node.outputs) {
        const std::string& name = source.graph.values[output].name;
        if (!source.names[output].empty()) continue;
        source.names[output] = target.values.claim(name.empty() ? node.op->name() : name);
      }
      in_context("{}", describe(node), [&] {
        if (const std::optional<Graph> parts = parts_to_write(source.graph, node)) {
          return write_parts(*parts, source, node, target);
        }
        if (node.op->domain == kOwnDomain || has_function(source.graph, node)) {
          return write_own(source, node, target);
        }
        return write_standard(source, node, target);
      });
    }
  }

  void write_attribute(onnx::NodeProto& node, const std::string& name, const Attribute& value) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    writer_.write(value, attribute);
  }

  void write_cast(const std::string& from, const std::string& to, DType dtype,
                  const Target& target) {
    write_attribute(target.add("Cast", {from}, to), "to", dtype);
  }

  /// The name of the input, with the element type and the rank that ONNX needs of it.
  std::string conformed_input(const Source& source, const Node& node, size_t position, DType dtype,
                              const Target& target) {
    if (node.inputs[position] == kAbsent) return "";
    const Fact& fact = source.graph.fact(node.inputs[position]);
    std::string name = source.names[node.inputs[position]];
    if (dtype != fact.dtype) {
      const std::string given = std::exchange(name, target.values.claim("Cast"));
      write_cast(given, name, dtype, target);
    }
    if (const std::optional<Shape> shape = shape_needed(node, position, fact)) {
      const std::string sizes = target.values.claim("Constant");
      write_attribute(target.add("Constant", {}, sizes), "value",
                      Tensor({std::ssize(*shape)}, *shape));
      const std::string given = std::exchange(name, target.values.claim("Reshape"));
      target.add("Reshape", {given, sizes}, name);
    }
    return name;
  }

  void write_standard(const Source& source, const Node& node, const Target& target) {
    auto written = std::make_unique<onnx::NodeProto>();
    const bool is_standard = node.op->domain == kStandardDomain;
    if (!is_standard) written->set_domain(node.op->domain);
    written->set_op_type(node.op->name().substr(is_standard ? 0 : node.op->domain.size() + 1));
    if (!node.name.empty()) written->set_name(target.node_names.claim(node.name));
    const SchemaFit fit = fit_to_schema(source.graph, node, *written);
    use_opset(written->domain(), fit.version);

    for (size_t i = 0; i < fit.inputs.size(); ++i) {
      written->add_input(conformed_input(source, node, i, fit.inputs[i], target));
    }
    const Strings captures =
        source.names_of({node.inputs.end() - node.captures, node.inputs.end()});
    for (const auto& [name, value] : fit.attrs) {
      if (const Graph* body = body_in(value)) {
        onnx::AttributeProto& attribute = *written->add_attribute();
        attribute.set_name(name);
        attribute.set_type(onnx::AttributeProto::GRAPH);
        const bool was_inside = in_sequence_map_;
        in_sequence_map_ |= node.op->name() == "SequenceMap";
        write_body(*body, captures, target, *attribute.mutable_g());
        in_sequence_map_ = was_inside;
      } else {
        write_attribute(*written, name, value);
      }
    }
    onnx::NodeProto& placed = *written;
    target.nodes.AddAllocated(written.release());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = source.names[node.outputs[i]];
      const DType dtype = source.graph.fact(node.outputs[i]).dtype;
      placed.add_output(fit.outputs[i] == dtype ? name : target.values.claim(name));
      if (fit.outputs[i] != dtype) write_cast(placed.output(i), name, dtype, target);
    }
  }

  /// A custom composite is saved as plait's own ops are, so that the file also runs where the op is
  /// not defined. One that can be decomposed only during a run is saved as a plain node.
  bool has_function(const Graph& graph, const Node& node) const {
    const Op& op = *node.op;
    if (!op.decomposition || op.has_bodies() || is_public_domain(op.domain)) return false;
    try {
      decomposed(graph, node, main_);
      return true;
    } catch (const NotYetKnown&) {
      return false;
    }
  }

  /// The node's decomposition, if that is to take its place.
  std::optional<Graph> parts_to_write(const Graph& graph, const Node& node) const {
    const bool is_own = node.op->domain == kOwnDomain && !node.op->has_bodies();
    if (is_spelled_out(node) || (is_own && in_sequence_map_)) return decomposed(graph, node, main_);
    if (!node.op->decomposition || !is_too_new_for_runtimes(*node.op)) return std::nullopt;
    try {
      return decomposed(graph, node, main_);
    } catch (const NotYetKnown&) {
      return std::nullopt;
    }
  }

  void write_parts(const Graph& parts, const Source& source, const Node& node,
                   const Target& target) {
    Strings inputs = source.names_of(node.inputs);
    std::erase(inputs, "");
    const Strings results = write_closed(parts, inputs, target);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      target.add("Identity", {results[i]}, source.names[node.outputs[i]]);
    }
  }

  void write_own(const Source& source, const Node& node, const Target& target) {
    use_opset(std::string(kOwnDomain), 1);
    onnx::NodeProto& written = *target.nodes.Add();
    written.set_domain(kOwnDomain);
    if (!node.name.empty()) written.set_name(target.node_names.claim(node.name));
    for (const std::string& name : source.names_of(node.outputs)) written.add_output(name);
    Ints absent;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent) {
        absent.push_back(i);
      } else {
        written.add_input(source.names[node.inputs[i]]);
      }
    }
    if (node.op->name() == "Call") {
      written.set_op_type(add_function("Call", body_of(node.attrs, "callee")));
      return;
    }
    // Without a decomposition there is no function, and only plait can run the node.
    written.set_op_type(node.op->decomposition
                            ? add_function(node.op->name(), decomposed(source.graph, node, main_))
                            : node.op->name());
    const std::string prefix(kOwnAttributePrefix);
    if (!absent.empty()) write_attribute(written, prefix + std::string(kAbsentInputs), absent);
    for (const auto& [name, value] : node.attrs) {
      const auto* real = std::get_if<double>(&data_of(value));
      const bool is_finer = real && *real != static_cast<float>(*real);
      write_attribute(written, prefix + name, is_finer ? Attribute(Tensor::scalar(*real)) : value);
    }
  }

  /// Returns the function's name. Equal functions are written once.
  std::string add_function(const std::string& op, const Graph& graph) {
    auto function = std::make_unique<onnx::FunctionProto>();
    function->set_domain(kOwnDomain);
    function->set_name(op);
    function->set_doc_string(graph.name);
    NamePool values;
    NamePool node_names;
    Strings inputs;
    while (inputs.size() < graph.inputs.size()) {
      function->add_input(inputs.emplace_back(values.claim("input")));
    }
    const size_t large_tensors = writer_.large_tensors().size();
    for (const std::string& output :
         write_closed(graph, inputs, {*function->mutable_node(), values, node_names})) {
      function->add_output(output);
    }
    const std::string name = message("{}_{}", op, model_.functions_size());
    if (writer_.large_tensors().size() == large_tensors) {
      const auto [entry, is_new] = functions_.try_emplace(function->SerializeAsString(), name);
      if (!is_new) return entry->second;
    }
    function->set_name(name);
    model_.mutable_functions()->AddAllocated(function.release());
    return name;
  }

  const Graph& main_;
  onnx::ModelProto& model_;
  ProtoWriter writer_;
  std::map<std::string, int> opsets_ = {{"", kLowestSavedOpset}};
  /// ONNX Runtime fails to inline a function in the body of a SequenceMap.
  bool in_sequence_map_ = false;
  /// The names of the functions so far, by their bytes.
  std::unordered_map<std::string, std::string> functions_;
};

}  // namespace

std::vector<LargeTensor> export_model(const Graph& graph, onnx::ModelProto& model) {
  const auto has_bodies = [](const Node& node) { return node.op->has_bodies(); };
  if (std::ranges::none_of(graph.nodes, has_bodies)) return Exporter(graph, model).run();
  return Exporter(with_typed_bodies(graph), model).run();
}

}  // namespace plait
