// What libonnx knows of the standard's ops.
#pragma once

#include <onnx/onnx_pb.h>

#include <vector>

#include "ir/graph.h"
#include "ir/op_definition.h"

namespace plait {

/// Whether the standard defines the node's op by a function of other ops.
bool has_standard_function(const onnx::NodeProto& node, int64_t version);
/// That function, for inputs of these types.
onnx::FunctionProto standard_function(const onnx::NodeProto& node, int64_t version,
                                      const std::vector<onnx::TypeProto>& input_types);

/// The lowest opset that plait writes.
constexpr int kLowestSavedOpset = 18;
/// The newest opset that ONNX Runtime 1.26 accepts. plait writes a newer one only if it must.
constexpr int kNewestPortableOpset = 26;

/// Whether it is a standard op that came after kNewestPortableOpset.
bool is_too_new_for_runtimes(const Op& op);

/// How a node of a standard op is written.
struct SchemaFit {
  /// The lowest version of the op's domain that can say what the node means.
  int version = 1;
  /// The element type that ONNX needs for each input and output. plait allows more, such as shapes
  /// in int32, so these may call for casts.
  std::vector<DType> inputs;
  std::vector<DType> outputs;
  /// Those that must be written: the required ones, and any that differ from their defaults.
  Attributes attrs;
};

/// `written` has only its domain and its op_type filled in.
SchemaFit fit_to_schema(const Graph& graph, const Node& node, const onnx::NodeProto& written);

}  // namespace plait
