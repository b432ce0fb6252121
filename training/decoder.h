// A language model's decoder, as it is trained.
#pragma once

#include "runtime/session/decoder_ports.h"

namespace plait {

/// The decoder on whole sequences: with no cache among its inputs or outputs, and with the logits
/// of every position, though its file may compute only the last.
Graph on_whole_sequences(const Graph& decoder, const DecoderPorts& ports);

}  // namespace plait
