// What an exporter says about the program that a graph came from: ONNX's metadata_props.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

namespace plait {

/// They go by name, so they follow a graph through every transform that keeps its names.
struct Notes {
  using Entries = std::map<std::string, std::string, std::less<>>;
  using ByName = std::map<std::string, Entries, std::less<>>;

  Entries graph;
  ByName weights, nodes;
};

/// Empty if there is no such note.
inline std::string_view note_on(const Notes::ByName& notes, std::string_view name,
                                std::string_view key) {
  const auto entries = notes.find(name);
  if (entries == notes.end()) return {};
  const auto entry = entries->second.find(key);
  return entry == entries->second.end() ? std::string_view() : entry->second;
}

/// The keys that are kept. They tell training which stored numbers are parameters.
namespace note {

/// On the graph: the module's parameters and buffers, a line each.
constexpr std::string_view kSignature = "pkg.torch.export.ExportedProgram.graph_signature";
/// On a weight: the values that it was computed from, as a Python list.
constexpr std::string_view kFoldedFrom = "pkg.onnxscript.optimizer.folded_from";
/// On a node: the PyTorch call that it is a part of.
constexpr std::string_view kCall = "pkg.torch.onnx.fx_node";
/// On a node: the modules around that call, outermost first, as a Python list.
constexpr std::string_view kScopes = "pkg.torch.onnx.name_scopes";

/// On the graph: its weights are the parameters again. The value is the version of these notes, 1.
constexpr std::string_view kRestored = "plait.restored_parameters";
/// On a weight: "parameter", "buffer" or "constant".
constexpr std::string_view kRole = "plait.role";
/// On a weight: the other names that select it, a line each.
constexpr std::string_view kAliases = "plait.aliases";
/// On a BatchNormalization that the exporter had folded away: "fresh" if it seems to have had its
/// first values, else "lost".
constexpr std::string_view kUnfolded = "plait.unfolded";

constexpr std::array kAll = {kSignature, kFoldedFrom, kCall,    kScopes,
                             kRestored,  kRole,       kAliases, kUnfolded};

}  // namespace note
}  // namespace plait
