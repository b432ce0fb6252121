#include "training/weight_store.h"

#include <algorithm>

#include "autodiff/parameters.h"
#include "ir/convert.h"
#include "ir/notes.h"
#include "plait/op/check.h"
#include "training/parameters/choice.h"
#include "training/parameters/torch_program.h"
#include "training/parameters/unfolding.h"

namespace plait {
namespace {

Tensor converted_for(const std::string& name, const Tensor& present, const Tensor& tensor) {
  const bool convertible =
      tensor.dtype() == present.dtype() || (is_float(tensor.dtype()) && is_float(present.dtype()));
  require(tensor.kind() == Kind::Tensor && convertible && tensor.shape() == present.shape(),
          "the weight '{}' must be {}, got {}", name, present, tensor);
  return tensor.to_host().astype(present.dtype());
}

}  // namespace

WeightStore::WeightStore(Graph file, Restoration restored)
    : WeightStore(std::move(restored.graph)) {
  const torch::Program program(model_);
  is_pytorchs_ = !program.members().empty();
  for (const auto& [name, tensor] : stored_) {
    for (const std::string& alias : aliases_of(model_, name)) {
      if (program.named(alias)) ties_.emplace(alias, name);
    }
  }
  if (model_.metadata.notes == file.metadata.notes) return;

  copies_ = std::move(restored.copies);
  // A scalar is a constant to the file, and may be trained here.
  std::erase_if(copies_, [&](const auto& copy) { return at(copy.second.weight).rank() == 0; });
  const auto release = [&](ValueId value, std::optional<Tensor>& tensor) {
    if (!tensor || !copies_.contains(file.values[value].name)) return;
    tensor = Tensor::borrow(tensor->dtype(), tensor->shape(), nullptr);
  };
  for (const ValueId weight : file.weights) release(weight, file.values[weight].fact.value);
  for (auto& [input, fallback] : file.inputs) release(input, fallback);
  file_ = std::move(file);
}

void WeightStore::set_model(Graph model) {
  model_ = std::move(model);
  stored_ = stored_tensors(model_);
}

Graph WeightStore::merged_model() const {
  TensorMap tensors;
  for (const std::string& name : changing) tensors[name] = copy_of(name);
  return with_trained_weights(model_, std::move(tensors), adapters);
}

bool WeightStore::is_weight(const std::string& name) const {
  // The rest of the state is adapters, and what the optimiser keeps under plait's prefix.
  return stored_.contains(name) || (state.contains(name) && !name.starts_with("plait."));
}

const Tensor& WeightStore::at(const std::string& name) const {
  if (!is_weight(name)) {
    model_.find(name);  // For a misspelling, this throws with the nearest names.
    fail("'{}' is not a weight", name);
  }
  return state.contains(name) ? state.at(name) : stored_.at(name);
}

// On the host, and with memory of its own.
Tensor WeightStore::copy_of(const std::string& name) const {
  const Tensor& tensor = state.at(name);
  return tensor.is_cuda() ? tensor.to_host() : tensor.clone();
}

NamedTensors WeightStore::all() const {
  NamedTensors weights;
  for (const ValueId value : stored_values(model_)) {
    const std::string& name = model_.values[value].name;
    const Tensor& stored = stored_.at(name);
    if (state.contains(name)) {
      weights.set(name, copy_of(name).astype(stored.dtype()));
    } else if (!is_pytorchs_ || role_of(model_, name) != "constant") {
      weights.set(name, stored);
    }
  }
  for (const auto& [alias, name] : ties_) {
    if (const Tensor* tensor = weights.find(name)) weights.set(alias, *tensor);
  }
  for (const std::string& name : changing) {
    if (!weights.find(name)) weights.set(name, copy_of(name));
  }
  return weights;
}

TensorMap WeightStore::converted(const NamedTensors& given) const {
  TensorMap tensors, file_weights;
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    const Tensor replacement = converted_for(name, at(name), tensor);
    const auto [entry, is_new] = tensors.emplace(name, replacement);
    require(is_new || identical(entry->second, replacement),
            "'{}' and {} are one weight, but are given different values", name,
            aliases_of(model_, name));
  };
  const TensorMap in_file = file_ ? stored_tensors(*file_) : TensorMap();
  for (const auto& [name, tensor] : given) {
    if (!is_weight(name) && in_file.contains(name) && !ties_.contains(name)) {
      file_weights[name] = converted_for(name, in_file.at(name), tensor);
    } else {
      add(ties_.contains(name) ? ties_.at(name) : name, tensor);
    }
  }
  for (const auto& [name, tensor] : parameters_from(file_weights)) add(name, tensor);
  return tensors;
}

// The parameters that the file would have, if those of its weights had these values.
TensorMap WeightStore::parameters_from(const TensorMap& file_weights) const {
  TensorMap parameters, folded;
  for (const auto& [name, tensor] : file_weights) {
    const auto copy = copies_.find(name);
    if (copy != copies_.end() && !file_weights.contains(copy->second.weight)) {
      parameters[copy->second.weight] = copy->second.is_transposed ? transposed(tensor) : tensor;
    } else {
      folded.emplace(name, tensor);
    }
  }
  if (folded.empty()) return parameters;
  const Graph restored = restore_parameters(file_with(folded)).graph;
  for (const auto& [name, tensor] : stored_tensors(restored)) {
    const auto is_given = [&](const std::string& alias) { return folded.contains(alias); };
    if (is_given(name) || std::ranges::any_of(aliases_of(restored, name), is_given)) {
      parameters.emplace(name, tensor);
    }
  }
  return parameters;
}

Graph WeightStore::file_with(TensorMap tensors) const {
  for (const auto& [name, copy] : copies_) {
    const Tensor tensor = state.contains(copy.weight) ? copy_of(copy.weight) : at(copy.weight);
    tensors.emplace(name, copy.is_transposed ? transposed(tensor) : tensor);
  }
  return with_weights(*file_, tensors);
}

Graph WeightStore::as_in_file() const {
  Graph file = file_with({});
  // Marked as restored, it stays as it is when it is saved and trained again.
  file.metadata.notes = std::make_shared<const Notes>(Notes{{{std::string(note::kRestored), "1"}}});
  return file;
}

}  // namespace plait
