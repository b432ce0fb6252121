// What an exporter says about the program that a graph came from: ONNX's metadata_props.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace plait {

/// They go by name, so they follow a graph through every transform that keeps its names.
struct Notes {
  using Entries = std::map<std::string, std::string, std::less<>>;

  Entries graph;
  std::map<std::string, Entries, std::less<>> weights, nodes;
};

/// The keys that are kept. They tell training which stored numbers are parameters.
namespace note {

/// On the graph: the module's parameters and buffers, a line each.
constexpr std::string_view kSignature = "pkg.torch.export.ExportedProgram.graph_signature";
/// On the graph: the weights are the parameters again, and each has its kind. Its value is 1.
constexpr std::string_view kRestored = "plait.restored_parameters";
/// On a weight: PARAMETER, BUFFER or CONSTANT_TENSOR.
constexpr std::string_view kKind = "pkg.torch.export.graph_signature.InputSpec.kind";
/// On a weight: the values that it was computed from, as a Python list.
constexpr std::string_view kFoldedFrom = "pkg.onnxscript.optimizer.folded_from";
/// On a node: the PyTorch call that it is a part of.
constexpr std::string_view kCall = "pkg.torch.onnx.fx_node";
/// On a node: the modules around that call, outermost first, as a Python list.
constexpr std::string_view kScopes = "pkg.torch.onnx.name_scopes";

}  // namespace note
}  // namespace plait
