#pragma once

#include <list>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/fork.h"
#include "runtime/execute/program.h"
#include "runtime/session/feeds.h"

namespace plait {

/// A model behind its ports: it checks a caller's feeds and buffers, and runs the Program that
/// suits them. Any number of threads may run it.
class CompiledModel {
 public:
  CompiledModel(Model model, const SessionOptions& options);

  const std::vector<Port>& inputs() const { return feeds_.inputs(); }
  const std::vector<Port>& outputs() const { return outputs_; }
  const FeedChecker& feed_checker() const { return feeds_; }

  /// As Program::run, but an empty Tensor() among the feeds stands for the input's default.
  void run(std::span<const Tensor> feeds, std::span<Tensor> results, const StepObserver* observer);

 private:
  void check_buffers(std::span<const Tensor> feeds, std::span<Tensor> results) const;
  std::shared_ptr<const Program> variant(const Strings& fed);

  SessionOptions options_;
  FeedChecker feeds_;
  std::vector<Port> outputs_;
  /// The positions of an output and an input that may have one buffer: a cache and its past.
  std::set<std::pair<size_t, size_t>> may_share_;
  /// Kept only if it may have to be compiled again; else its weights can be let go.
  std::optional<Model> model_;
  std::shared_ptr<const Program> program_;
  Mutex mutex_;
  /// By the names of the inputs whose defaults they replace.
  std::list<std::pair<Strings, std::shared_ptr<const Program>>> variants_;
};

}  // namespace plait
