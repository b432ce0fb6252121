// The notes of ir/notes.h, as metadata_props of a graph, its initializers and its nodes.
#pragma once

#include <onnx/onnx_pb.h>

#include <memory>

#include "ir/notes.h"

namespace plait {

/// Null if the graph itself has none, since the others mean nothing then.
std::shared_ptr<const Notes> read_notes(const onnx::GraphProto& graph);
void write_notes(const Notes& notes, onnx::ModelProto& model);

}  // namespace plait
