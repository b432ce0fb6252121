// plait::load: walks a ModelProto, and adds what it finds to a Builder.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "builder/replay.h"
#include "builder/scope.h"
#include "formats/error_context.h"
#include "formats/onnx/domains.h"
#include "formats/onnx/lift.h"
#include "formats/onnx/notes.h"
#include "formats/onnx/op_catalog.h"
#include "formats/onnx/proto_reader.h"
#include "formats/onnx/proto_writer.h"
#include "formats/onnx/schemas.h"
#include "formats/onnx/wire.h"
#include "ir/dims.h"

namespace plait {
namespace {

struct Frame;

/// An attribute, with the frame whose names it sees if it is a graph.
struct BoundAttribute {
  const onnx::AttributeProto* proto;
  const Frame* home;
};
using BoundAttributes = std::map<std::string_view, BoundAttribute>;

/// One expansion of a function.
struct Invocation {
  std::string node_name;
  BoundAttributes attributes;
};

/// The names of one graph or function, and the builder that its nodes go to.
struct Frame {
  Builder builder;
  const Opsets& opsets;
  const NodeProtos& nodes;
  /// The graph around a body.
  const Frame* outer = nullptr;
  /// Null outside functions.
  const Invocation* invocation = nullptr;
  /// An optional input that a function was not given is an empty Value.
  std::unordered_map<std::string_view, Value> values;

  Value find(std::string_view name) const {
    for (const Frame* frame = this; frame; frame = frame->outer) {
      if (const auto found = frame->values.find(name); found != frame->values.end()) {
        return found->second;
      }
    }
    fail("'{}' is not defined: no input, initializer or node gives it", name);
  }

  void define(const std::string& name, const Value& value) {
    require(values.emplace(name, value).second, "'{}' is defined twice", name);
    // A function's names are its own affair, and would clash if it were called twice.
    Scope& scope = Scope::of(builder);
    if (value && !invocation) scope.add_name(name, scope.resolve(value));
  }
};

BoundAttributes bind_attributes(const Frame& frame, const onnx::NodeProto& node) {
  BoundAttributes bound;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (node.domain() == kOwnDomain && attribute.name().starts_with(kOwnAttributePrefix)) {
      const std::string_view name = attribute.name();
      bound[name.substr(kOwnAttributePrefix.size())] = {&attribute, &frame};
      continue;
    }
    if (attribute.name().starts_with('_')) continue;  // some tool's private note
    if (attribute.ref_attr_name().empty()) {
      bound[attribute.name()] = {&attribute, &frame};
      continue;
    }
    require(frame.invocation, "attribute '{}' refers to that of a function, outside any function",
            attribute.name());
    const auto given = frame.invocation->attributes.find(attribute.ref_attr_name());
    if (given != frame.invocation->attributes.end()) bound[attribute.name()] = given->second;
  }
  return bound;
}

/// The type without its shape. A body's inputs may change their shapes from one run to the next.
Type without_shape(Type type) {
  type.shape.reset();
  return type;
}

Value add_body_input(Builder& body, const onnx::ValueInfoProto& info, const VersionedNode& node,
                     size_t position) {
  const std::optional<Type> declared = read_type(info.type());
  if (node.op == "Loop" && position < 2) {
    const Value given = body.input("", position == 0 ? DType::Int64 : DType::Bool, {});
    // Some exporters have the iteration and the condition as vectors of one element.
    const bool as_vector = declared && declared->shape && declared->shape->size() == 1;
    return as_vector ? body.reshape(given, {1}) : given;
  }
  if (declared) return body.input("", without_shape(*declared));
  if (node.op == kPackedDataBlockOp) position *= 3;  // offsets and lengths follow each of its data
  require(static_cast<bool>(node.input(position)), "its body has too many inputs");
  const Type& given = node.input(position).type();
  return body.input("", node.op == "Loop" ? without_shape(given) : Type{given.dtype});
}

/// Whether inference could take two sizes for equal, merely because the file gives them one name.
bool repeats_a_symbol(const Graph& graph) {
  std::unordered_set<std::string> seen;
  for (const Graph::Input& input : graph.inputs) {
    for (const Dim& dim : graph.fact(input.value).shape.value_or(Dims{})) {
      const std::string* name = symbol_name(dim);
      if (name && !seen.insert(*name).second) return true;
    }
  }
  return false;
}

Graph::Metadata read_metadata(const onnx::ModelProto& model) {
  Graph::Metadata metadata{.producer = model.producer_name(),
                           .domain = model.domain(),
                           .description = model.doc_string(),
                           .version = model.model_version(),
                           .notes = read_notes(model.graph())};
  for (const auto& entry : model.metadata_props()) metadata.properties[entry.key()] = entry.value();
  return metadata;
}

class Importer {
 public:
  Importer(const onnx::ModelProto& model, ProtoReader reader)
      : model_(model), catalog_(model), reader_(std::move(reader)) {}

  Graph import() {
    const onnx::GraphProto& graph = model_.graph();
    Frame frame{Builder(), catalog_.model_opsets(), graph.node()};
    Scope& scope = Scope::of(frame.builder);
    scope.graph.name = graph.name();
    scope.graph.metadata = read_metadata(model_);
    scope.graph.symbols_are_hints = true;
    add_inputs_and_weights(frame, graph);
    if (repeats_a_symbol(scope.graph)) scope.faults = Faults::Defer;
    add_nodes(frame, in_running_order(graph.node()));
    std::unordered_set<std::string_view> listed;
    for (const onnx::ValueInfoProto& output : graph.output()) {
      if (listed.insert(output.name()).second) add_output(frame, output);
    }
    if (!abort_tokens_.empty())
      scope.add_output(kAbortOutput, frame.builder.concat(abort_tokens_, 0));
    return finish(frame.builder);
  }

 private:
  using Initializers = std::vector<std::pair<const std::string*, Tensor>>;

  /// Of several that have one name, the last counts.
  Initializers read_initializers(const onnx::GraphProto& graph) {
    Initializers tensors;
    std::unordered_map<std::string_view, size_t> positions;
    const auto keep = [&](const std::string& name, const Tensor& tensor) {
      const auto [entry, is_new] = positions.try_emplace(name, tensors.size());
      if (is_new) tensors.emplace_back();
      tensors[entry->second] = {&name, tensor};
    };
    for (const auto& dense : graph.initializer()) keep(dense.name(), reader_.tensor(dense));
    for (const auto& sparse : graph.sparse_initializer()) {
      keep(sparse.values().name(), reader_.tensor(sparse));
    }
    return tensors;
  }

  void add_inputs_and_weights(Frame& frame, const onnx::GraphProto& graph) {
    Scope& scope = Scope::of(frame.builder);
    const Initializers initializers = read_initializers(graph);
    std::unordered_map<std::string_view, Tensor> stored;
    for (const auto& [name, tensor] : initializers) stored.emplace(*name, tensor);

    for (const onnx::ValueInfoProto& input : graph.input()) {
      std::optional<Type> type =
          in_context("input '{}'", input.name(), [&] { return read_type(input.type()); });
      std::optional<Tensor> fallback;
      if (const auto found = stored.find(input.name()); found != stored.end()) {
        // Until IR version 4, every initializer had to be listed as an input.
        if (model_.ir_version() < 4) continue;
        fallback = found->second;
        const bool fits = type && type->dtype == fallback->dtype() &&
                          (!type->shape || may_equal(*type->shape, to_dims(fallback->shape())));
        if (!fits) type = type_of(*fallback);
      }
      require(!input.name().empty() && type, "input '{}' needs a name and an element type",
              input.name());
      require(!frame.values.contains(input.name()), "input '{}' is listed twice", input.name());
      frame.define(input.name(), scope.add_input(input.name(), *type, fallback));
    }
    for (const auto& [name, tensor] : initializers) {
      if (!frame.values.contains(*name)) frame.define(*name, scope.add_weight(*name, tensor));
    }
  }

  static void add_output(Frame& frame, const onnx::ValueInfoProto& output) {
    in_context("output '{}'", output.name(), [&] {
      Scope::of(frame.builder)
          .add_output(output.name(), frame.find(output.name()), read_type(output.type()));
    });
  }

  void add_nodes(Frame& frame, const std::vector<const onnx::NodeProto*>& nodes) {
    // The catalog's survey cannot foresee what graphs that are passed to functions will add.
    expanded_nodes_ += depth_ > 0 ? std::ssize(nodes) : 0;
    require(expanded_nodes_ <= kMaxExpandedNodes && ++depth_ <= 2 * kMaxNesting,
            "functions expand to more than {} nodes, or nest more than {} deep", kMaxExpandedNodes,
            kMaxNesting);
    for (const onnx::NodeProto* node : nodes) {
      // Errors and profiles need a name for every node.
      std::string name =
          node->name().empty() && node->output_size() > 0 ? node->output(0) : node->name();
      if (frame.invocation) {
        name = frame.invocation->node_name + '/' + name;
        require_room(name.size());  // one long name is repeated in all that its node expands to
      }
      try {
        add_node(frame, *node, name);
      } catch (const Error& error) {
        const std::string cause = error.what();
        if (cause.starts_with(message("node '{}'", name))) fail("{}", cause);
        fail("node '{}' ({}): {}", name, node->op_type(), cause);
      }
    }
    --depth_;
  }

  void add_node(Frame& frame, const onnx::NodeProto& proto, const std::string& name) {
    VersionedNode node{.op = op_name(proto), .options = {proto.output_size(), name}};
    for (const std::string& input : proto.input()) {
      node.inputs.push_back(input.empty() ? Value() : frame.find(input));
    }
    int named_outputs = proto.output_size();
    while (named_outputs > 0 && proto.output(named_outputs - 1).empty()) --named_outputs;
    if (named_outputs == 0 && node.op == kAbortOp) return add_abort(frame, proto, std::move(node));
    if (named_outputs == 0) return;
    // Split's parts count even if they have no names.
    if (node.op != "Split") node.options.outputs = named_outputs;

    const Results results = results_of(frame, proto, std::move(node));
    require(named_outputs <= std::ssize(results), "has {} outputs, not {}", results.size(),
            named_outputs);
    for (int i = 0; i < named_outputs; ++i) {
      if (!proto.output(i).empty()) frame.define(proto.output(i), results[i]);
    }
  }

  void add_abort(Frame& frame, const onnx::NodeProto& proto, VersionedNode node) {
    require(!frame.outer && !frame.invocation, "it is supported only in the main graph");
    abort_tokens_.push_back(results_of(frame, proto, std::move(node)));
  }

  Results results_of(Frame& frame, const onnx::NodeProto& proto, VersionedNode node) {
    Invocation invocation{node.options.name, bind_attributes(frame, proto)};
    if (const onnx::FunctionProto* function = catalog_.local_function(proto)) {
      if (node.op == kCallOp) return add_call(frame.builder, *function, invocation, node);
      return expand(frame.builder, *function, invocation, node.inputs);
    }
    node.version = version_of(proto, frame.opsets);
    if (!can_lift(node.op)) return expand_standard(frame.builder, proto, invocation, node);

    for (const auto& [name, attribute] : invocation.attributes) {
      if (!attribute.proto->has_g()) node.attrs.set(name, reader_.attribute(*attribute.proto));
    }
    if (node.op == kGradientOp) node.attrs.set("body", cut_out_body(frame, node));
    node.build_bodies = [&](Builder& parent, VersionedNode& lifted) {
      for (const auto& [name, attribute] : invocation.attributes) {
        if (attribute.proto->has_g()) lifted.attrs.set(name, build_body(parent, attribute, lifted));
      }
    };
    return add_lifted(frame.builder, std::move(node));
  }

  Builder build_body(Builder& parent, const BoundAttribute& attribute, const VersionedNode& node) {
    const onnx::GraphProto& graph = attribute.proto->g();
    const Frame& home = *attribute.home;
    Frame frame{parent.subgraph(graph.name()), home.opsets, graph.node(), &home, home.invocation};
    // A branch that does not suit the inputs' shapes may never be taken.
    Scope::of(frame.builder).faults = Faults::Defer;
    for (const auto& [name, tensor] : read_initializers(graph)) {
      frame.define(*name, frame.builder.constant(tensor));
    }
    size_t position = 0;
    for (const onnx::ValueInfoProto& input : graph.input()) {
      if (frame.values.contains(input.name())) continue;  // an initializer, listed as in IR 3
      frame.define(input.name(), add_body_input(frame.builder, input, node, position++));
    }
    add_nodes(frame, in_running_order(graph.node()));
    for (const onnx::ValueInfoProto& output : graph.output()) add_output(frame, output);
    return frame.builder;
  }

  Builder cut_out_body(Frame& home, const VersionedNode& gradient) {
    Strings given = gradient.attrs.strings("xs");
    if (gradient.attrs.has("zs")) {
      std::ranges::copy(gradient.attrs.strings("zs"), std::back_inserter(given));
    }
    require(given.size() == gradient.inputs.size(), "needs an input for each of {}", given);
    Frame frame{home.builder.subgraph(), home.opsets, home.nodes, &home, home.invocation};
    for (size_t i = 0; i < given.size(); ++i) {
      frame.define(given[i], frame.builder.input("", gradient.inputs[i].type()));
    }
    const std::string& y = gradient.attrs.text("y");
    add_nodes(frame, nodes_between(home.nodes, given, y));
    frame.builder.output("", frame.find(y));
    return frame.builder;
  }

  Results expand(Builder& b, const onnx::FunctionProto& function, Invocation& invocation,
                 std::vector<Value> arguments) {
    require(std::ssize(arguments) <= function.input_size(), "takes at most {} inputs, got {}",
            function.input_size(), arguments.size());
    arguments.resize(function.input_size());
    const Opsets opsets = catalog_.opsets_of(function);
    Frame frame{b, opsets, function.node(), nullptr, &invocation};
    for (const onnx::AttributeProto& fallback : function.attribute_proto()) {
      invocation.attributes.try_emplace(fallback.name(), BoundAttribute{&fallback, &frame});
    }
    for (int i = 0; i < function.input_size(); ++i) frame.define(function.input(i), arguments[i]);
    add_nodes(frame, in_running_order(function.node()));
    Results results;
    for (const std::string& output : function.output()) {
      // The standard's functions leave out the optional outputs that the node does not ask for.
      results.push_back(frame.values.contains(output) ? frame.find(output) : Value());
    }
    return results;
  }

  Results expand_standard(Builder& b, onnx::NodeProto proto, Invocation& invocation,
                          const VersionedNode& node) {
    proto.clear_attribute();
    for (const auto& [name, attribute] : invocation.attributes) {
      onnx::AttributeProto& copy = *proto.add_attribute();
      copy = *attribute.proto;
      copy.set_name(name);
    }
    std::vector<onnx::TypeProto> types(node.inputs.size());
    for (size_t i = 0; i < types.size(); ++i) {
      if (node.inputs[i]) write_type(node.inputs[i].type(), types[i]);
    }
    return expand(b, standard_function(proto, node.version, types), invocation, node.inputs);
  }

  Results add_call(Builder& b, const onnx::FunctionProto& function, Invocation& invocation,
                   const VersionedNode& node) {
    Builder callee = b.subgraph(function.doc_string());
    std::vector<Value> parameters;
    for (const Value& argument : node.inputs) {
      parameters.push_back(callee.input("", argument.type()));
    }
    for (const Value& result : expand(callee, function, invocation, parameters)) {
      callee.output("", result);
    }
    return b.op("Call", node.inputs, {{"callee", callee}}, node.options);
  }

  const onnx::ModelProto& model_;
  const OpCatalog catalog_;
  ProtoReader reader_;
  std::vector<Value> abort_tokens_;
  int64_t expanded_nodes_ = 0;
  int depth_ = 0;
};

Model import_model(const ByteSource& file, SideFiles side_files) {
  google::protobuf::Arena arena;
  onnx::ModelProto& model = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  parse_model(file, model);
  Importer importer(model, ProtoReader(file, std::move(side_files)));
  return model_of(importer.import());
}

}  // namespace

Model load_listing_side_files(const std::string& path, Strings& side_files) {
  return in_context("cannot load '{}'", path.c_str(), [&] {
    const ByteSource file(path);
    return import_model(file, SideFiles::beside(path, side_files));
  });
}

Model load(const std::string& path) {
  Strings side_files;
  return load_listing_side_files(path, side_files);
}

Model load(std::span<const std::byte> bytes, const std::string& folder) {
  return in_context("cannot load {}", "the model",
                    [&] { return import_model(ByteSource(bytes), SideFiles::in_folder(folder)); });
}

}  // namespace plait
