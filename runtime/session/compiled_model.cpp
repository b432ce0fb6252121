#include "runtime/session/compiled_model.h"

#include <algorithm>
#include <array>

#include "ir/op.h"
#include "patterns/shape_checks.h"
#include "plait/op/check.h"

namespace plait {
namespace {

constexpr size_t kMaxVariants = 8;

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.kind() != Kind::Tensor || b.kind() != Kind::Tensor) return false;
  const auto first = reinterpret_cast<uintptr_t>(a.raw()),
             second = reinterpret_cast<uintptr_t>(b.raw());
  return std::max(first, second) < std::min(first + a.bytes(), second + b.bytes());
}

// Whether the output is a cache of fixed size, and the input its past.
bool is_cache_of(const Graph& graph, ValueId output, ValueId input) {
  const int producer = graph.values[output].producer;
  if (producer == kNoNode) return false;
  const Node& node = graph.nodes[producer];
  const auto is = [&](OpHandle op) { return node.op->is(op); };
  const bool is_attention = is(op::microsoft::GroupQueryAttention) ||
                            is(op::microsoft::MultiHeadAttention) || is(op::microsoft::Attention);
  return (is(op::TensorScatter) || (is_attention && output != node.outputs[0])) &&
         std::ranges::count(node.inputs, input);
}

}  // namespace

CompiledModel::CompiledModel(Model model, const SessionOptions& options)
    : options_(options), feeds_(model.inputs(), graph_of(model).symbols_are_hints) {
  for (const std::string& name : options.outputs) {
    outputs_.push_back({name, graph_of(model).fact(graph_of(model).find(name))});
  }
  if (options.outputs.empty()) outputs_ = model.outputs();
  const Graph& source = graph_of(model);
  for (size_t k = 0; k < outputs_.size(); ++k) {
    const auto named = source.names.find(outputs_[k].name);
    for (size_t i = 0; named != source.names.end() && i < source.inputs.size(); ++i) {
      if (is_cache_of(source, named->second, source.inputs[i].value)) may_share_.emplace(k, i);
    }
  }
  Graph graph = with_shape_checks(specialize(source, options));
  if (std::ranges::any_of(inputs(), &Port::has_default)) model_ = model;
  model = model_of(nullptr);
  program_ = std::make_shared<Program>(std::move(graph), options);
}

void CompiledModel::run(std::span<const Tensor> feeds, std::span<Tensor> results,
                        const StepObserver* observer) {
  feeds_.check(feeds);
  check_buffers(feeds, results);
  // With few inputs, a run allocates nothing for them.
  std::array<const Tensor*, 16> few;
  std::vector<const Tensor*> many(feeds.size() > few.size() ? feeds.size() : 0);
  const Tensor** arguments = many.empty() ? few.data() : many.data();
  size_t count = 0;
  Strings replaced_defaults;
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (inputs()[i].has_default && feeds[i].kind() == Kind::None) continue;
    if (inputs()[i].has_default) replaced_defaults.push_back(inputs()[i].name);
    arguments[count++] = &feeds[i];
  }
  try {
    if (replaced_defaults.empty()) return program_->run({arguments, count}, results, observer);
    variant(replaced_defaults)->run({arguments, count}, results, observer);
  } catch (const Error& error) {
    const std::string hint = feeds_.disagreement(feeds);
    if (hint.empty()) throw;
    fail("{} (note that {})", error.what(), hint);
  }
}

void CompiledModel::check_buffers(std::span<const Tensor> feeds, std::span<Tensor> results) const {
  require(results.size() == outputs_.size(), "the session has {} outputs, not {}", outputs_.size(),
          results.size());
  for (size_t k = 0; k < results.size(); ++k) {
    if (results[k].kind() == Kind::None) continue;
    for (size_t i = 0; i < feeds.size(); ++i) {
      if (is_same_array(results[k], feeds[i]) && may_share_.contains({k, i})) continue;
      require(!overlap(results[k], feeds[i]), "the buffer for output '{}' overlaps input '{}'",
              outputs_[k].name, inputs()[i].name);
    }
    for (size_t j = 0; j < k; ++j) {
      require(!overlap(results[k], results[j]), "the buffers for outputs '{}' and '{}' overlap",
              outputs_[j].name, outputs_[k].name);
    }
  }
}

// Defaults are compiled in as constants, so feeding some of them takes another program.
std::shared_ptr<const Program> CompiledModel::variant(const Strings& fed) {
  const std::lock_guard lock(mutex_);
  for (const auto& [names, program] : variants_) {
    if (names == fed) return program;
  }
  Graph graph = with_shape_checks(specialize(graph_of(*model_), options_, fed));
  auto program = std::make_shared<Program>(std::move(graph), options_);
  if (variants_.size() == kMaxVariants) variants_.pop_back();
  return variants_.emplace_front(fed, std::move(program)).second;
}

}  // namespace plait
