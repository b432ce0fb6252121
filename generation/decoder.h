// A Session around a decoder, which knows the tokens that its cache stands for.
#pragma once

#include <span>

#include "base/fork.h"
#include "plait/session.h"
#include "runtime/session/decoder_ports.h"

namespace plait {

class Decoder {
 public:
  Decoder(Model model, const SessionOptions& options);

  struct Prediction {
    /// float32, for the token after the last.
    Tensor logits;
    int64_t tokens_read;
  };
  /// Reads as few of the ids as the cache allows, and at least one. Calls take turns.
  Prediction predict(std::span<const int64_t> ids);

 private:
  std::optional<NamedTensors> caches_of_first(int64_t count) const;
  int64_t most_at_once(int64_t past) const;

  DecoderPorts ports_;
  Session session_;
  /// The tokens in the cache.
  Ints read_;
  Mutex mutex_;
};

}  // namespace plait
