#include "formats/onnx/schemas.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "formats/onnx/domains.h"
#include "formats/onnx/proto_writer.h"
#include "ir/op.h"
#include "plait/op/check.h"

namespace plait {
namespace {

const onnx::OpSchema* schema_of(const onnx::NodeProto& node, int64_t version) {
  const std::string domain = node.domain() == kStandardDomain ? "" : node.domain();
  const auto bounded = static_cast<int>(std::clamp<int64_t>(version, 0, kNewestOpset));
  return onnx::OpSchemaRegistry::Schema(node.op_type(), bounded, domain);
}

bool is_default(const Node& node, const std::string& name, const Attribute& value) {
  const std::optional<Attribute>& fallback = node.op->signature.attribute(name)->fallback;
  if (!fallback) return false;
  // ONNX's own shape inference takes a missing `onesided` for 0, although the default is 1.
  if (node.op->name() == "STFT") return false;
  const auto same = [&]<class T>(const T& given) {
    const T* other = std::get_if<T>(&data_of(*fallback));
    if constexpr (std::equality_comparable<T>) return other && given == *other;
    return false;
  };
  return std::visit(same, data_of(value));
}

/// Whether rounding up may give a last window that starts in the padding. Such a window counted
/// until opset 22.
bool window_may_start_in_padding(const Attributes& attrs) {
  if (!attrs.has("ceil_mode") || !attrs.flag("ceil_mode")) return false;
  const Ints& kernel = attrs.ints("kernel_shape");
  const Ints strides = attrs.ints_or("strides", Ints(kernel.size(), 1));
  const Ints pads = attrs.ints_or("pads", Ints(2 * kernel.size(), 0));
  if (strides.size() != kernel.size() || pads.size() != 2 * kernel.size()) return false;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (pads[kernel.size() + axis] + strides[axis] > kernel[axis]) return true;
  }
  return false;
}

/// Until version 4 of LabelEncoder, a key that is NaN did not match every NaN.
bool has_nan_key(const Attributes& attrs) {
  const auto is_nan = [](double key) { return std::isnan(key); };
  return attrs.has("keys_floats") && std::ranges::any_of(attrs.floats("keys_floats"), is_nan);
}

/// The first version with today's meaning, where the schema's form alone does not show it.
int meaning_since(const Node& node) {
  const std::string& op = node.op->name();
  if (op == "Pad" && node.attrs.text("mode") == "wrap") return 19;
  if (op == "Resize" &&
      node.attrs.text("coordinate_transformation_mode") == "half_pixel_symmetric") {
    return 19;
  }
  if (op == "DFT" || op == "GridSample") return 20;
  if (op == "GroupNormalization") return 21;
  if (window_may_start_in_padding(node.attrs)) return 22;
  if (op == "ai.onnx.ml.LabelEncoder") return has_nan_key(node.attrs) ? 4 : 2;
  return node.op->domain == kStandardDomain ? kLowestSavedOpset : 1;
}

bool has_room_for(const onnx::OpSchema& schema, const SchemaFit& fit) {
  const auto is_known = [&](const auto& entry) {
    return schema.attributes().contains(entry.first);
  };
  return !schema.Deprecated() && std::ssize(fit.inputs) <= schema.max_input() &&
         std::ssize(fit.outputs) <= schema.max_output() && std::ranges::all_of(fit.attrs, is_known);
}

/// Schemas write types as text, such as "optional(seq(tensor(float)))".
bool allows(const onnx::OpSchema::FormalParameter& parameter, const Type& type) {
  std::string element(onnx::TensorProto::DataType_Name(static_cast<int>(type.dtype)));
  for (char& letter : element) letter = static_cast<char>(std::tolower(letter));
  std::string text = message("tensor({})", element);
  if (type.kind == Kind::Sequence) text = message("seq({})", text);
  if (type.optional) text = message("optional({})", text);
  return std::ranges::any_of(parameter.GetTypes(), [&](const std::string* allowed) {
    const bool holds_maps = type.key != DType::Undefined;
    return holds_maps ? allowed->find("map(") != std::string::npos : *allowed == text;
  });
}

/// Inputs and outputs that the schema wants to be of one type.
struct TypeGroup {
  const onnx::OpSchema::FormalParameter* parameter;
  std::vector<const Type*> types;
  std::vector<DType*> written;

  bool fits() const {
    return std::ranges::all_of(types, [&](const Type* type) {
      return allows(*parameter, *type) &&
             (!parameter->GetIsHomogeneous() || type->dtype == types[0]->dtype);
    });
  }

  /// Changes what is written to an allowed type that holds all the others.
  bool widen() const {
    const auto any = [&](auto test) { return std::ranges::any_of(types, test, &Type::dtype); };
    if (std::ranges::any_of(types, [](const Type* type) { return type->kind != Kind::Tensor; })) {
      return false;
    }
    std::vector candidates = {DType::Int64, DType::UInt64, DType::Float64, DType::Float32};
    if (any(is_float)) candidates = {DType::Float32, DType::Float64};
    if (any([](DType dtype) { return dtype == DType::Float64; })) {
      candidates = {DType::Float64, DType::Float32};
    }
    for (const DType candidate : candidates) {
      if (!allows(*parameter, Type{candidate})) continue;
      for (DType* dtype : written) *dtype = candidate;
      return true;
    }
    return false;
  }
};

/// Sets the fit's element types. Returns how many groups need casts, or nothing if none would help.
std::optional<int> fit_types(const onnx::OpSchema& schema, const Graph& graph, const Node& node,
                             SchemaFit& fit) {
  std::map<std::string_view, TypeGroup> groups;
  const auto gather = [&](const auto& parameters, const auto& values, std::vector<DType>& written) {
    for (size_t i = 0; i < written.size(); ++i) {
      if (values[i] == kAbsent || graph.fact(values[i]).dtype == DType::Undefined) continue;
      const auto& parameter = parameters[std::min(i, parameters.size() - 1)];
      TypeGroup& group = groups[parameter.GetTypeStr()];
      group.parameter = &parameter;
      group.types.push_back(&graph.fact(values[i]));
      group.written.push_back(&written[i]);
    }
  };
  gather(schema.inputs(), node.inputs, fit.inputs);
  gather(schema.outputs(), node.outputs, fit.outputs);
  int widened = 0;
  for (const auto& [name, group] : groups) {
    if (group.fits()) continue;
    if (node.op->has_bodies() || !group.widen()) return std::nullopt;
    ++widened;
  }
  return widened;
}

SchemaFit as_it_is(const Graph& graph, const Node& node) {
  SchemaFit fit;
  for (const ValueId input : std::span(node.inputs).first(node.inputs.size() - node.captures)) {
    fit.inputs.push_back(input == kAbsent ? DType::Undefined : graph.fact(input).dtype);
  }
  for (const ValueId output : node.outputs) fit.outputs.push_back(graph.fact(output).dtype);
  for (const auto& [name, value] : node.attrs) {
    if (!is_default(node, name, value)) fit.attrs.set(name, value);
  }
  return fit;
}

}  // namespace

bool has_standard_function(const onnx::NodeProto& node, int64_t version) {
  const onnx::OpSchema* schema = schema_of(node, version);
  return schema && (schema->HasFunction() || schema->HasContextDependentFunction());
}

onnx::FunctionProto standard_function(const onnx::NodeProto& node, int64_t version,
                                      const std::vector<onnx::TypeProto>& input_types) {
  const onnx::OpSchema& schema = *schema_of(node, version);
  onnx::FunctionProto function;
  try {
    schema.Verify(node);
    if (schema.HasContextDependentFunction()) {
      const onnx::FunctionBodyBuildContextImpl context(node, input_types);
      const int newest = schema.context_dependent_function_opset_versions().back();
      require(schema.BuildContextDependentFunction(context, function, newest),
              "the standard does not define it for these inputs and attributes");
    } else {
      function = *schema.GetFunction();
    }
  } catch (const std::exception& error) {
    fail("{}", std::string(error.what()));
  }
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_name())
      *function.add_attribute_proto() = attribute.default_value;
  }
  return function;
}

bool is_too_new_for_runtimes(const Op& op) {
  return op.domain == kStandardDomain &&
         !onnx::OpSchemaRegistry::Schema(op.name(), kNewestPortableOpset);
}

SchemaFit fit_to_schema(const Graph& graph, const Node& node, const onnx::NodeProto& written) {
  SchemaFit plain = as_it_is(graph, node);
  if (!schema_of(written, kNewestOpset)) return plain;  // another domain's, such as com.microsoft

  std::optional<SchemaFit> best;
  int fewest_casts = std::numeric_limits<int>::max();
  const onnx::OpSchema* tried = nullptr;
  for (int version = meaning_since(node); version <= kNewestOpset && fewest_casts > 0; ++version) {
    if (best && version > kNewestPortableOpset) break;
    const onnx::OpSchema* schema = schema_of(written, version);
    if (std::exchange(tried, schema) == schema || !has_room_for(*schema, plain)) continue;
    SchemaFit fit = plain;
    fit.version = version;
    const std::optional<int> casts = fit_types(*schema, graph, node, fit);
    if (!casts || *casts >= fewest_casts) continue;
    for (const auto& [name, value] : node.attrs) {
      const auto known = schema->attributes().find(name);
      if (known == schema->attributes().end()) continue;
      // ONNX's checker does not fill in defaults for the function that defines an op.
      if (known->second.required || schema->HasFunction()) fit.attrs.set(name, value);
    }
    fewest_casts = *casts;
    best = std::move(fit);
  }
  require(best.has_value(), "no version of ONNX has the op from {} to {} with these attributes",
          plain.inputs, plain.outputs);
  return *std::move(best);
}

}  // namespace plait
