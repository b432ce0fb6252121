#include "training/fingerprint.h"

#include <fmt/format.h>
#include <zlib.h>

#include "autodiff/parameters.h"
#include "ir/op.h"
#include "plait/op/check.h"
#include "training/update_rule.h"

namespace plait {
namespace {

// Without the names of symbols, some of which depend on what else the process has built.
std::string type_text(Type type) {
  for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
    Dim& dim = (*type.shape)[axis];
    if (!dim.is_constant()) dim = Dim::unknown();
  }
  return to_string(type);
}

class Checksum {
 public:
  template <class T>
  static std::string of(const T& value) {
    Checksum checksum;
    checksum.add(value);
    return fmt::format("checksum {:08x}", checksum.crc_);
  }

 private:
  void add_bytes(const void* data, size_t bytes) {
    if (bytes > 0) crc_ = crc32_z(crc_, static_cast<const Bytef*>(data), bytes);
  }

  template <class T>
    requires std::is_arithmetic_v<T>
  void add(T number) {
    add_bytes(&number, sizeof(number));
  }

  template <class T>
  void add(const std::vector<T>& items) {
    add(items.size());
    for (const T& item : items) add(item);
  }

  void add(const std::string& text) { add_bytes(text.c_str(), text.size() + 1); }
  void add(const Dim& dim) { add(dim.is_constant() ? dim.value() : -1); }
  void add(const Type& type) { add(type_text(type)); }
  void add(const std::shared_ptr<const Graph>& body) { add(*body); }
  // A finished graph holds none.
  void add(const std::shared_ptr<Scope>&) {}

  void add(const Tensor& tensor) {
    add(to_string(tensor));
    if (tensor.kind() != Kind::Tensor) return;
    if (tensor.dtype() != DType::String) return add_bytes(tensor.raw(), tensor.bytes());
    for (const std::string& text : tensor.values<std::string>()) add(text);
  }

  void add(const Attributes& attrs) {
    for (const auto& [name, attribute] : attrs) {
      add(name);
      std::visit([&](const auto& value) { add(value); }, data_of(attribute));
    }
  }

  void add(const Graph& graph) {
    for (const Graph::Input& input : graph.inputs) add(input.value);
    for (const Node& node : graph.nodes) {
      add(node.op->name());
      add(node.inputs);
      add(node.outputs);
      add(node.attrs);
    }
    for (const Graph::Output& output : graph.outputs) add(output.value);
  }

  uLong crc_ = 0;
};

std::string loss_text(const std::string& name) {
  return message("'{}'", name);
}

std::string loss_text(const CrossEntropy& loss) {
  return message("CrossEntropy({}, {}, {}, {}, {})", loss.logits, loss.labels, loss.axis,
                 loss.ignore_index, loss.soft_labels);
}

std::string loss_text(const MeanSquaredError& loss) {
  return message("MeanSquaredError({}, {})", loss.predictions, loss.targets);
}

std::string loss_text(const BinaryCrossEntropy& loss) {
  return message("BinaryCrossEntropy({}, {}, {})", loss.predictions, loss.targets,
                 loss.from_logits);
}

distributed::Settings settings_of(const TrainerOptions& options) {
  const UpdateRule rule = update_rule(options.optimizer);
  const auto switched = [](bool is_on) { return is_on ? "on" : "off"; };
  const std::optional<LoRA>& lora = options.lora;
  return {
      {"the loss", std::visit([](const auto& loss) { return loss_text(loss); }, options.loss)},
      {"the optimizer", rule.name},
      {"the learning rate", fmt::to_string(rule.learning_rate)},
      {"the optimizer's settings", Checksum::of(rule.attrs)},
      {"trainable", to_text(options.trainable)},
      {"training_mode", switched(options.training_mode)},
      {"the seed", to_text(options.seed)},
      {"the schedule", switched(static_cast<bool>(options.schedule))},
      {"clip_norm", options.clip_norm ? fmt::to_string(*options.clip_norm) : "off"},
      {"accumulate", to_text(options.accumulate)},
      {"lora", lora ? message("LoRA({}, {}, {})", lora->targets, lora->rank, lora->alpha) : "off"},
      {"recompute", switched(options.recompute)},
      {"exchange_precision", options.exchange_precision},
      {"shard_optimizer", switched(options.shard_optimizer)},
      {"the device", options.device},
      {"the precision", options.precision},
      {"optimize", switched(options.optimize)},
      {"the outputs that are asked for", to_text(options.outputs)},
      {"disabled_patterns", to_text(options.disabled_patterns)}};
}

}  // namespace

distributed::Settings fingerprint(const Graph& model, const TrainerOptions& options) {
  distributed::Settings settings = settings_of(options);
  const auto add_value = [&](const char* role, ValueId value) {
    settings.emplace_back(message("the model's {} '{}'", role, model.values[value].name),
                          type_text(model.fact(value)));
  };
  for (const Graph::Input& input : model.inputs) add_value("input", input.value);
  for (const ValueId weight : model.weights) add_value("weight", weight);
  Strings stored, outputs;
  for (const ValueId value : stored_values(model)) {
    stored.push_back(model.values[value].name + to_string(*stored_tensor(model, value)));
  }
  for (const Graph::Output& output : model.outputs) outputs.push_back(output.name);
  settings.emplace_back("the model's outputs", to_text(outputs));
  settings.emplace_back("the model's nodes", Checksum::of(model));
  settings.emplace_back("the model's list of weights", Checksum::of(stored));
  return settings;
}

std::string fingerprint(const Tensor& tensor) {
  return message("{} of {}", tensor, Checksum::of(tensor));
}

}  // namespace plait
