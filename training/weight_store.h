#pragma once

#include <map>
#include <optional>
#include <string>

#include "training/lora.h"
#include "training/parameters/restoration.h"

namespace plait {

/// A Trainer's model and its tensors, under all the names that they go by.
class WeightStore {
 public:
  WeightStore() = default;
  explicit WeightStore(Graph model) { set_model(std::move(model)); }
  WeightStore(Graph file, Restoration restored);

  /// As it will be saved, but that its changing weights are not kept up to date.
  const Graph& model() const { return model_; }
  void set_model(Graph model);
  /// With the weights as they are now, and the adapters merged in.
  Graph merged_model() const;

  /// A weight as it is now. Throws if there is none of that name.
  const Tensor& at(const std::string& name) const;
  /// Of a PyTorch export, the entries of its state_dict(); of any other model, all weights.
  NamedTensors all() const;
  /// By the names and in the types of the weights that they are to replace. Throws if one fits
  /// none.
  TensorMap converted(const NamedTensors& given) const;

  bool differs_from_file() const { return file_.has_value(); }
  /// The model with the weights that its file stores, and without notes on them.
  Graph as_in_file() const;

  /// The changing weights and the optimiser's state. The programs share these tensors' memory.
  TensorMap state;
  /// See StepGraph.
  Strings changing;
  std::vector<Adapter> adapters;

 private:
  bool is_weight(const std::string& name) const;
  Tensor copy_of(const std::string& name) const;
  Graph file_with(TensorMap tensors) const;
  TensorMap parameters_from(const TensorMap& file_weights) const;

  Graph model_;
  TensorMap stored_;
  /// For a name of state_dict(), the weight that it is tied to.
  std::map<std::string, std::string> ties_;
  bool is_pytorchs_ = false;
  /// Its weights that are among `copies_` have no memory, and are filled in before any use.
  std::optional<Graph> file_;
  std::map<std::string, Restoration::Copy> copies_;
};

}  // namespace plait
