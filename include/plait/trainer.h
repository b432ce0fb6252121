#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "plait/model.h"
#include "plait/optimizers.h"

namespace plait {

// Losses to attach to a model, each a mean. The first name is a value of the model. The second
// becomes a new input, unless the model has a value of that name. Both cross-entropies take a value
// that ends in a Softmax or a Sigmoid for the probabilities that it is.

struct CrossEntropy {
  std::string logits;
  /// int64 class numbers, shaped like the logits without their axis of classes.
  std::string labels = "labels";
  int64_t axis = -1;
  /// A label that counts for nothing.
  int64_t ignore_index = -100;
  /// The labels are instead probabilities of the logits' type and shape, such as one-hot rows.
  bool soft_labels = false;
};

struct MeanSquaredError {
  std::string predictions;
  std::string targets = "targets";
};

struct BinaryCrossEntropy {
  std::string predictions;
  std::string targets = "targets";
  /// Otherwise the predictions are probabilities.
  bool from_logits = true;
};

/// The name of a value of the model, or a loss to attach.
using Loss = std::variant<std::string, CrossEntropy, MeanSquaredError, BinaryCrossEntropy>;

/// Low-rank adapters: a matrix W acts as W + alpha / rank * B A, of which only A and B are trained.
struct LoRA {
  /// Names or globs of weights that MatMul, Gemm or MatMulNBits nodes multiply by, or of those
  /// nodes.
  std::vector<std::string> targets;
  int64_t rank = 8;
  double alpha = 8;
};

struct TrainerOptions {
  Loss loss = "loss";
  Optimizer optimizer = Adam{};
  /// Names or globs. By default, the parameters that the loss depends on, and no buffers or
  /// constants; with `lora`, only the adapters.
  std::vector<std::string> trainable = {};
  /// Puts BatchNormalization and Dropout in training mode, whatever mode the model gives them.
  bool training_mode = false;
  uint64_t seed = 0;
  Schedule schedule = {};
  /// Gradients whose joint norm exceeds this are scaled down to it.
  std::optional<double> clip_norm = {};
  /// An update is made every this many steps, with the mean of their gradients.
  int64_t accumulate = 1;
  std::optional<LoRA> lora = {};
  /// Computes most activations again in the backward pass rather than keeping them: less memory,
  /// more time.
  bool recompute = false;

  /// Trains one model with the other ranks of an MPI job, each of which feeds a part of the batch.
  bool distributed = false;
  /// "bf16" sends gradients as bfloat16, which halves their bytes.
  std::string exchange_precision = "fp32";
  /// Each rank keeps only its part of the optimiser's state, and updates that part of each weight.
  bool shard_optimizer = false;

  // As in SessionOptions.
  std::string device = "cpu";
  int threads = 0;
  std::string precision = "fp32";
  bool optimize = true;
  std::vector<std::string> outputs = {};
  std::vector<std::string> disabled_patterns = {};
  /// The optimiser's state counts too.
  std::optional<int64_t> memory_limit = {};
};

/// Trains a model's weights. Forward pass, backward pass and update are one compiled graph. Calls
/// from several threads take turns, and one that throws changes nothing.
///
/// If it is distributed, every rank must call the constructor, step, set_weights, save_checkpoint
/// and load_checkpoint, in the same order. What one rank refuses is refused on all.
class Trainer {
 public:
  explicit Trainer(Model model, const TrainerOptions& options = {});
  explicit Trainer(const std::string& path, const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// The model's inputs, and any that an attached loss adds. A language model's cache is left out.
  const std::vector<Port>& inputs() const&;
  std::vector<Port> inputs() const&& { return inputs(); }
  /// The model's outputs, and the loss if it is not among them. A language model's cache is left
  /// out, and so are its logits if the loss is a CrossEntropy: only evaluate() returns those.
  const std::vector<Port>& outputs() const&;
  std::vector<Port> outputs() const&& { return outputs(); }
  /// The output that is the loss. An attached one is "loss", unless that name is taken.
  const std::string& loss_name() const&;
  std::string loss_name() const&& { return loss_name(); }
  /// The weights that are trained.
  const std::vector<std::string>& trainable() const&;
  std::vector<std::string> trainable() const&& { return trainable(); }

  /// Trains on a batch, and returns the outputs from before the update. Throws if the loss or a
  /// gradient is not finite. Among ranks, the loss is that of the whole batch, and `samples` is how
  /// much this rank's part counts: by default, the number of terms that its loss is the mean of.
  NamedTensors step(const NamedTensors& feeds, std::optional<double> samples = {});
  /// The same by position, in the order of inputs() and outputs().
  void step_into(std::span<const Tensor> feeds, std::span<Tensor> results,
                 std::optional<double> samples = {});
  /// The outputs with BatchNormalization and Dropout in inference mode. It changes nothing.
  NamedTensors evaluate(const NamedTensors& feeds) const;

  /// How many steps have been taken.
  int64_t steps() const;
  /// Before the schedule's factor.
  double learning_rate() const;
  void set_learning_rate(double rate);

  /// All weights as they are now: trained, frozen, running statistics and adapters. Those of a
  /// PyTorch export are its state_dict().
  NamedTensors weights() const;
  /// Replaces some or all of them.
  void set_weights(const NamedTensors& weights);

  /// The model with its original inputs and outputs, the new weights, and any adapters merged in.
  /// Those of quantised matrices stand beside them instead.
  Model model() const;
  void save(const std::string& path) const;

  /// Writes atomically all that it takes to go on as if training had never stopped. `notes`
  /// are added to the file's metadata.
  void save_checkpoint(const std::string& path,
                       const std::map<std::string, std::string>& notes = {}) const;
  void load_checkpoint(const std::string& path);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace plait
