#include "generation/decoder.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "autodiff/parameters.h"
#include "plait/builder.h"
#include "plait/op/check.h"

namespace plait {
namespace {

// A long prompt is read in parts, so that the memory for activations does not grow with it.
constexpr int64_t kMostTokensAtOnce = 512;

// The model is let go of, so that each weight is freed as it is packed.
Session compile(Model model, const DecoderPorts& ports, SessionOptions options) {
  const std::string name = unused_name(graph_of(model), "last_logits");
  {
    Builder b(model);
    b.output(name, b.slice(b.value(DecoderPorts::kLogits), {-1}, {INT64_MAX}, {-2}));
    model = b.build();
  }
  options.outputs = {name};
  for (const DecoderPorts::Cache& cache : ports.caches) options.state[cache.present] = cache.past;
  return Session(std::move(model), options);
}

Tensor first_along(const Tensor& whole, int axis, int64_t count) {
  Shape shape = whole.shape();
  shape[axis] = count;
  Tensor part = Tensor::uninitialized(whole.dtype(), shape);
  const int64_t runs =
      std::accumulate(shape.begin(), shape.begin() + axis, int64_t{1}, std::multiplies<>());
  for (int64_t run = 0; run < runs; ++run) {
    std::memcpy(static_cast<std::byte*>(part.raw()) + part.bytes() / runs * run,
                static_cast<const std::byte*>(whole.raw()) + whole.bytes() / runs * run,
                part.bytes() / runs);
  }
  return part;
}

}  // namespace

Decoder::Decoder(Model model, const SessionOptions& options)
    : ports_(graph_of(model)), session_(compile(std::move(model), ports_, options)) {}

// Nothing if they cannot be had, as of a recurrent state or a window that has moved on.
std::optional<NamedTensors> Decoder::caches_of_first(int64_t count) const {
  const NamedTensors whole = count > 0 ? session_.state() : NamedTensors();
  NamedTensors caches;
  for (const DecoderPorts::Cache& cache : ports_.caches) {
    if (count == 0) {
      caches.set(cache.past, Tensor(cache.dtype, cache.empty_shape));
      continue;
    }
    const Tensor& tensor = whole[cache.past];
    if (!cache.length_axis || tensor.dim(*cache.length_axis) != std::ssize(read_))
      return std::nullopt;
    caches.set(cache.past, first_along(tensor, *cache.length_axis, count));
  }
  return caches;
}

// The branch that a merged decoder has for a past was traced with one token.
int64_t Decoder::most_at_once(int64_t past) const {
  if (ports_.caches.empty()) return INT64_MAX;
  if (std::ranges::count(ports_.derived, DecoderPorts::kHasPast, &Port::name) > 0)
    return past > 0 ? 1 : INT64_MAX;
  return ports_.ids_type.shape->back() == 1 ? 1 : kMostTokensAtOnce;
}

Decoder::Prediction Decoder::predict(std::span<const int64_t> ids) {
  const std::lock_guard lock(mutex_);
  int64_t past = std::ranges::mismatch(read_, ids.first(ids.size() - 1)).in1 - read_.begin();
  std::optional<NamedTensors> caches = NamedTensors();
  if (past == 0 || past < std::ssize(read_)) caches = caches_of_first(past);
  if (!caches) caches = caches_of_first(past = 0);

  Prediction prediction{.tokens_read = std::ssize(ids) - past};
  while (past < std::ssize(ids)) {
    const int64_t count = std::min(std::ssize(ids) - past, most_at_once(past));
    const Ints part(ids.begin() + past, ids.begin() + past + count);
    NamedTensors feeds = ports_.feeds(1, past, count);
    feeds.set(DecoderPorts::kIds, Tensor({1, count}, part).astype(ports_.ids_type.dtype));
    for (const auto& [name, tensor] : std::exchange(*caches, {})) feeds.set(name, tensor);
    prediction.logits = session_.run(feeds).begin()->second.to_host().astype(DType::Float32);
    // A run that throws leaves the cache as it was, so this comes after it.
    if (!ports_.caches.empty()) {
      read_.resize(past);
      read_.insert(read_.end(), part.begin(), part.end());
    }
    past += count;
  }
  return prediction;
}

}  // namespace plait
