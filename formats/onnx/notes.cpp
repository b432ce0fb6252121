#include "formats/onnx/notes.h"

#include <algorithm>

namespace plait {
namespace {

template <class Proto>
Notes::Entries entries_of(const Proto& proto) {
  Notes::Entries entries;
  for (const onnx::StringStringEntryProto& entry : proto.metadata_props()) {
    if (std::ranges::count(note::kAll, entry.key())) entries[entry.key()] = entry.value();
  }
  return entries;
}

template <class Protos>
void read_each(const Protos& protos, Notes::ByName& notes) {
  for (const auto& proto : protos) {
    Notes::Entries entries = entries_of(proto);
    if (!entries.empty() && !proto.name().empty()) notes[proto.name()].merge(entries);
  }
}

template <class Proto>
void write_entries(const Notes::Entries& entries, Proto& proto) {
  for (const auto& [key, text] : entries) {
    onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(text);
  }
}

template <class Protos>
void write_each(const Notes::ByName& notes, Protos& protos) {
  for (auto& proto : protos) {
    const auto entries = notes.find(proto.name());
    if (entries != notes.end()) write_entries(entries->second, proto);
  }
}

}  // namespace

std::shared_ptr<const Notes> read_notes(const onnx::GraphProto& graph) {
  Notes notes{.graph = entries_of(graph)};
  if (notes.graph.empty()) return nullptr;
  read_each(graph.initializer(), notes.weights);
  read_each(graph.value_info(), notes.weights);
  read_each(graph.node(), notes.nodes);
  return std::make_shared<const Notes>(std::move(notes));
}

void write_notes(const Notes& notes, onnx::ModelProto& model) {
  constexpr int64_t kFirstVersionWithNotes = 10;
  model.set_ir_version(std::max(model.ir_version(), kFirstVersionWithNotes));
  onnx::GraphProto& graph = *model.mutable_graph();
  write_entries(notes.graph, graph);
  write_each(notes.weights, *graph.mutable_initializer());
  write_each(notes.nodes, *graph.mutable_node());
}

}  // namespace plait
