// plait train
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <map>
#include <set>

#include "cli/command.h"
#include "cli/loss_choice.h"
#include "cli/resuming.h"
#include "cli/training_run.h"
#include "plait/atomic_file.h"
#include "plait/op/check.h"
#include "training/fingerprint.h"

namespace plait::cli {
namespace {

struct TrainOptions {
  std::string model, data, output;
  LossOptions loss;
  std::string optimizer = "adam";
  std::optional<double> lr, weight_decay, clip_norm;
  double momentum = 0;
  std::string schedule = "constant";
  int warmup = 0;
  int accumulate = 1;
  Strings trainable, lora;
  int lora_rank = LoRA{}.rank;
  double lora_alpha = LoRA{}.alpha;
  bool training_mode = false, recompute = false;
  bool distributed = false, shard_optimizer = false;
  std::string exchange_precision = TrainerOptions{}.exchange_precision;
  EpochOptions run;
  SessionOptions session;
};

Optimizer choose_optimizer(const TrainOptions& options) {
  const std::map<std::string, Optimizer> by_name = {{"sgd", SGD{}},         {"adam", Adam{}},
                                                    {"adamw", AdamW{}},     {"adagrad", Adagrad{}},
                                                    {"rmsprop", RMSProp{}}, {"lamb", LAMB{}}};
  require(by_name.contains(options.optimizer),
          "--optimizer is sgd, adam, adamw, adagrad, rmsprop or lamb, not '{}'", options.optimizer);
  Optimizer optimizer = by_name.at(options.optimizer);
  const auto apply_options = [&](auto& settings) {
    settings.lr = options.lr.value_or(settings.lr);
    settings.weight_decay = options.weight_decay.value_or(settings.weight_decay);
    if constexpr (requires { settings.momentum; }) {
      settings.momentum = options.momentum;
    } else {
      require(options.momentum == 0, "--momentum is for sgd and rmsprop, not {}",
              options.optimizer);
    }
  };
  std::visit(apply_options, optimizer);
  return optimizer;
}

Schedule choose_schedule(const TrainOptions& options, int64_t updates) {
  if (options.schedule == "linear") return linear_schedule(updates, options.warmup);
  if (options.schedule == "cosine") return cosine_schedule(updates, options.warmup);
  require(options.schedule == "constant", "--schedule is constant, linear or cosine, not '{}'",
          options.schedule);
  return linear_schedule(updates, options.warmup, 1);
}

TrainerOptions trainer_options(const TrainOptions& options, Loss loss, Schedule schedule) {
  TrainerOptions result{.loss = std::move(loss),
                        .optimizer = choose_optimizer(options),
                        .trainable = options.trainable,
                        .training_mode = options.training_mode,
                        .seed = static_cast<uint64_t>(options.run.seed),
                        .schedule = std::move(schedule),
                        .clip_norm = options.clip_norm,
                        .accumulate = options.accumulate,
                        .recompute = options.recompute,
                        .distributed = options.distributed,
                        .exchange_precision = options.exchange_precision,
                        .shard_optimizer = options.shard_optimizer,
                        .device = options.session.device,
                        .threads = options.session.threads,
                        .precision = options.session.precision,
                        .optimize = options.session.optimize,
                        .disabled_patterns = options.session.disabled_patterns};
  if (!options.lora.empty())
    result.lora = LoRA{options.lora, options.lora_rank, options.lora_alpha};
  return result;
}

// A path that cannot be written is better found now than after hours of training.
void settle_paths(TrainOptions& options, const Ranks& ranks) {
  namespace fs = std::filesystem;
  if (options.output.empty()) {
    options.output = fs::path(options.model).filename().replace_extension(".trained.onnx");
  }
  if (options.run.checkpoint.empty()) {
    options.run.checkpoint = fs::path(options.output).replace_extension(".checkpoint.safetensors");
  }
  if (!ranks.reports()) return;
  Outputs outputs = model_outputs(options.output);
  outputs.insert(outputs.end(),
                 {{"--checkpoint", options.run.checkpoint}, {"--curve", options.run.curve}});
  protect_inputs(outputs);
  for (const std::string& path : {options.output, options.run.checkpoint, options.run.curve}) {
    if (!path.empty()) const AtomicFile never_committed(path);
  }
}

// Names that differ only in their numbers, as those of a model's layers do, are given as one glob.
std::string in_brief(const Strings& names) {
  constexpr size_t kMostShown = 16;
  if (names.size() <= kMostShown) return fmt::to_string(fmt::join(names, ", "));
  std::vector<std::pair<std::string, Strings>> groups;
  for (const std::string& name : names) {
    std::string glob = name;
    std::ranges::replace_if(glob, [](char c) { return c >= '0' && c <= '9'; }, '*');
    const auto repeats =
        std::ranges::unique(glob, [](char a, char b) { return a == '*' && b == '*'; });
    glob.erase(repeats.begin(), repeats.end());
    auto group = std::ranges::find(groups, glob, [](const auto& each) { return each.first; });
    if (group == groups.end()) group = groups.insert(group, {glob, {}});
    group->second.push_back(name);
  }
  Strings shown;
  size_t rest = names.size();
  for (const auto& [glob, members] : std::span(groups).first(std::min(kMostShown, groups.size()))) {
    shown.push_back(members.size() == 1 ? members[0] : message("{} ({})", glob, members.size()));
    rest -= members.size();
  }
  if (rest > 0) shown.push_back(message("and {} more", rest));
  return fmt::to_string(fmt::join(shown, ", "));
}

// Integers, such as shapes and indices, could never be trained, and are not mentioned.
void print_weights(const Trainer& trainer, const Ranks& ranks) {
  const std::set<std::string> trainable(trainer.trainable().begin(), trainer.trainable().end());
  const NamedTensors weights = trainer.weights();
  for (const bool is_trained : {true, false}) {
    Strings names;
    int64_t elements = 0;
    for (const auto& [name, tensor] : weights) {
      if (!is_float(tensor.dtype()) || trainable.contains(name) != is_trained) continue;
      names.push_back(name);
      elements += tensor.size();
    }
    ranks.print(
        message("{}: {}", is_trained ? "trained" : "not trained",
                names.empty() ? "none" : message("{} elements in {}", elements, in_brief(names))));
  }
}

// What the ranks must agree about, beyond what their Trainers compare.
distributed::Settings run_settings(const TrainOptions& options, const NamedTensors& arrays) {
  const EpochOptions& run = options.run;
  const auto given = [](bool is_given) { return is_given ? "given" : "not given"; };
  distributed::Settings settings = {
      {"--epochs", to_text(run.epochs)},     {"--batch-size", to_text(run.batch_size)},
      {"--no-shuffle", given(!run.shuffle)}, {"--validation", to_text(run.validation)},
      {"--schedule", options.schedule},      {"--warmup", to_text(options.warmup)},
      {"--resume", given(run.resume)}};
  for (const auto& [name, array] : arrays) {
    settings.emplace_back(message("the array '{}'", name), fingerprint(array));
  }
  return settings;
}

void train(TrainOptions options, const Ranks& ranks) {
  require(options.run.epochs > 0, "--epochs must be 1 or more");
  Model model = read_model(options.model);
  Arrays arrays = read_arrays(options.data);
  settle_paths(options, ranks);
  if (options.distributed) ranks.require_same(run_settings(options, arrays.tensors));
  const auto [loss, description] = choose_loss(model, arrays, options.loss);
  ranks.print("loss: " + description);

  // The schedule's length depends on the batches, and those on the trainer's inputs.
  Schedule schedule;
  Trainer trainer(std::move(model), trainer_options(options, loss, std::ref(schedule)));
  const Dataset data(arrays, trainer.inputs(), loss);
  const BatchOrder order(data, options.run, ranks);
  const int64_t steps = options.run.epochs * order.steps_per_epoch();
  require(steps >= options.accumulate, "{} steps make no update with --accumulate {}", steps,
          options.accumulate);
  schedule = choose_schedule(options, steps / options.accumulate);

  ranks.print(message("training {} weights on {} examples, {} steps to an epoch{}",
                      trainer.trainable().size(), data.size(), order.steps_per_epoch(),
                      ranks.size() > 1 ? message(", on {} ranks", ranks.size()) : ""));
  print_weights(trainer, ranks);
  for (const auto& [name, reason] : arrays.unsupported) {
    ranks.print(message("leaving out the array '{}': {}", name, reason));
  }
  if (options.run.resume) {
    trainer.load_checkpoint(options.run.checkpoint);
    ranks.together("resuming", [&] {
      if (ranks.reports()) require_same_run(data, order, options.run);
    });
    ranks.print(message("resuming after step {}", trainer.steps()));
  }
  if (!run_training(trainer, data, order, options.run, ranks)) {
    if (ranks.reports()) {
      fmt::print(stderr, "interrupted after step {}; --resume goes on from {}\n", trainer.steps(),
                 options.run.checkpoint);
    }
    std::exit(128 + SIGINT);
  }
  if (ranks.reports()) trainer.save(options.output);
  ranks.print(message("saved {}", options.output));
}

void add_loss_options(Command& command, TrainOptions& options) {
  command.option("--loss", "NAME", options.loss.kind,
                 "cross-entropy, mse, bce, or the name of the model's own loss");
  command.option("--predictions", "NAME", options.loss.predictions,
                 "The value that the loss is attached to; by default, the output that fits");
  command.option("--targets", "NAME", options.loss.targets,
                 "The array of targets; by default, the one that is no input of the model");
  command.option("--class-axis", "N", options.loss.class_axis,
                 "For cross-entropy; by default, the last axis or axis 1, whichever fits");
}

void add_run_options(Command& command, TrainOptions& options) {
  EpochOptions& run = options.run;
  command.option("--epochs", "N", run.epochs,
                 "How many passes over the data, resumed ones included");
  command.option("--batch-size", "N", run.batch_size, "By default 32, unless the model fixes it");
  command.flag("--no-shuffle", run.shuffle, "Keep the examples in the order of the file");
  command.option("--validation", "SHARE", run.validation,
                 "Hold out this share of the examples, and report their loss after each epoch");
  command.option("--seed", "N", run.seed, "The seed of shuffling, Dropout and LoRA");
  command.option("--curve", "FILE", run.curve, "Draw the losses in this SVG file");
  command.option("--checkpoint", "FILE", run.checkpoint,
                 "Written after each epoch and on Ctrl-C; by default, beside the output");
  command.flag("--resume", run.resume, "Go on from the checkpoint");
}

void add_update_options(Command& command, TrainOptions& options) {
  command.option("--optimizer", "NAME", options.optimizer,
                 "sgd, adam, adamw, adagrad, rmsprop or lamb, with PyTorch's defaults");
  command.option("--lr", "RATE", options.lr, "The learning rate");
  command.option("--momentum", "X", options.momentum, "For sgd and rmsprop");
  command.option("--weight-decay", "X", options.weight_decay, "How strongly weights are shrunk");
  command.option("--schedule", "NAME", options.schedule, "constant, linear or cosine");
  command.option("--warmup", "N", options.warmup, "Raise the rate over this many updates");
  command.option("--clip-norm", "X", options.clip_norm, "Limit the gradients' joint norm");
  command.option("--accumulate", "N", options.accumulate, "Update once for this many batches");
  command.option("--trainable", "GLOB", options.trainable, "Train only these weights");
  command.option("--lora", "GLOB", options.lora,
                 "Train adapters on these matrices or MatMul nodes, and merge them on saving");
  command.option("--lora-rank", "N", options.lora_rank, "The adapters' rank");
  command.option("--lora-alpha", "X", options.lora_alpha, "They are scaled by this over the rank");
  command.flag("--training-mode", options.training_mode,
               "Put BatchNormalization and Dropout in training mode, whatever the file says");
  command.flag("--recompute", options.recompute,
               "Compute activations again in the backward pass: less memory, more time");
}

void add_distributed_options(Command& command, TrainOptions& options) {
  command.flag("--distributed", options.distributed,
               "Share each batch with the other ranks that mpirun or srun has started");
  command.option("--exchange-precision", "NAME", options.exchange_precision,
                 "bf16 sends gradients as bfloat16, which halves their bytes");
  command.flag("--shard-optimizer", options.shard_optimizer,
               "Keep only a part of the optimiser's state on each rank");
}

}  // namespace

void add_train_command(Command& plait) {
  const auto options = std::make_shared<TrainOptions>();
  Command command = plait.subcommand("train", "Train a model on arrays of examples", R"(
The data has an array for each input, and one of targets; their first axis counts examples. Without
--loss, a scalar output of the model is its loss; failing that, class numbers and one-hot rows get
cross-entropy, yes or no gets bce, and amounts get mse. If two would fit, it stops and names both.
Run again with the same arguments and --resume, it ends with the same weights as if it had never
stopped. Without --resume, an earlier checkpoint is kept under a numbered name.

Examples:
  plait train model.onnx --data data.npz --epochs 10 --validation 0.1 --curve loss.svg
  plait train bert.onnx --data reviews.npz --lora '*query*' --lora '*value*' -o tuned.onnx
  mpirun -n 4 plait train --distributed model.onnx --data data.npz --batch-size 256)");
  command.required("model", options->model, "An ONNX file");
  command.required("--data", options->data, "A .npz or .safetensors file");
  command.option("-o,--output", "FILE", options->output,
                 "The trained model; by default, <model>.trained.onnx in the current folder");
  add_loss_options(command, *options);
  add_run_options(command, *options);
  add_update_options(command, *options);
  add_distributed_options(command, *options);
  add_session_options(command, options->session);
  add_reference_flag(command, options->session);
  command.action([options] {
    const Ranks ranks(options->distributed);
    ranks.run([&] { train(*options, ranks); });
  });
}

}  // namespace plait::cli
