#include "training/objective.h"

#include <algorithm>

#include "autodiff/parameters.h"
#include "builder/replay.h"
#include "runtime/execute/program.h"
#include "training/decoder.h"
#include "training/losses.h"
#include "training/node_mapping.h"
#include "training/parameters/choice.h"
#include "training/parameters/torch_training.h"

namespace plait {

SessionOptions session_options(const TrainerOptions& options) {
  return {.device = options.device,
          .threads = options.threads,
          .precision = options.precision,
          .optimize = options.optimize,
          .disabled_patterns = options.disabled_patterns};
}

Objective::Objective(const Graph& model, const TrainerOptions& options, Use use) {
  // The last activation may lie inside a function.
  graph = without_calls(torch::as_it_trains(separate_symbols(model)));
  const std::optional<DecoderPorts> decoder = DecoderPorts::with_cache(graph);
  if (decoder) {
    graph = on_whole_sequences(graph, *decoder);
    for (const DecoderPorts::Cache& cache : decoder->caches) unfed.push_back(cache.past);
    unfed.emplace_back(DecoderPorts::kHasPast);
  }
  Strings outputs = options.outputs;
  if (outputs.empty()) {
    for (const Graph::Output& output : graph.outputs) outputs.push_back(output.name);
    // A step would need all logits at once only to return them.
    if (decoder && use == Use::Step && std::holds_alternative<CrossEntropy>(options.loss))
      std::erase(outputs, DecoderPorts::kLogits);
  }
  Builder b(model_of(std::move(graph)));
  loss = attach_loss(b, options.loss);
  if (std::ranges::count(outputs, loss) == 0) outputs.push_back(loss);
  graph = without_calls(specialize(finish(b), {.outputs = outputs}));

  Strings patterns = options.trainable;
  if (options.lora) {
    adapters = choose_adapters(graph, *options.lora);
    graph = with_adapters(graph, adapters, options.seed);
  }
  for (const Adapter& adapter : adapters) {
    patterns.insert(patterns.end(), {adapter.a_name(), adapter.b_name()});
  }
  trainable = patterns.empty() ? default_weights(graph, graph.find(loss))
                               : choose_weights(graph, graph.find(loss), patterns);
}

}  // namespace plait
