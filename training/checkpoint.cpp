#include "training/checkpoint.h"

#include <fmt/format.h>
#include <zlib.h>

#include <charconv>

#include "autodiff/parameters.h"
#include "formats/safetensors.h"
#include "ir/survey.h"
#include "plait/op/check.h"

namespace plait {
namespace {

using Metadata = std::map<std::string, std::string>;

const std::string kFormat = "plait-checkpoint";
constexpr int kVersion = 1;

// CRC-32 of the entries' names and bytes, in the order of the names.
std::string checksum(const TensorMap& tensors, const Metadata& metadata = {}) {
  uLong crc = 0;
  const auto add = [&](const void* data, size_t bytes) {
    if (bytes > 0) crc = crc32_z(crc, static_cast<const Bytef*>(data), bytes);
  };
  for (const auto& [name, tensor] : tensors) {
    add(name.data(), name.size());
    add(tensor.raw(), tensor.bytes());
  }
  for (const auto& [key, text] : metadata) {
    add(key.data(), key.size());
    add(text.data(), text.size());
  }
  return fmt::format("{:08x}", crc);
}

// The ops that compute on floats. Those that move data or work out shapes are left out, since they
// come and go when a model is saved again. Stored checkpoints name a subset of this list, so it is
// part of the format and must not grow.
constexpr std::string_view kComputingOps =
    " Abs Acos Acosh Add AffineGrid ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool "
    "BatchNormalization Bernoulli CausalConvWithState Ceil Celu Clip Col2Im Conv ConvTranspose "
    "Cos Cosh CumProd CumSum DFT DeformConv DequantizeLinear Det Div Dropout "
    "DynamicQuantizeLinear Einsum Elu Erf Exp Floor GRU Gelu Gemm GlobalAveragePool "
    "GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GroupNormalization HardSigmoid HardSwish "
    "Hardmax InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less "
    "LessOrEqual LinearAttention Log LogSoftmax LpNormalization LpPool MatMul Max MaxPool "
    "MaxRoiPool MaxUnpool Mean MeanVarianceNormalization Min Mish Mod Mul Multinomial Neg "
    "NegativeLogLikelihoodLoss NonMaxSuppression PRelu Pow QLinearMatMul QuantizeLinear "
    "RMSNormalization RNN Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp "
    "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu RoiAlign "
    "RotaryEmbedding Round STFT Selu Shrink Sigmoid Sign Sin Sinh Softmax "
    "SoftmaxCrossEntropyLoss Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu TopK ";

std::string computing_ops(const Graph& model) {
  std::string text;
  for (const auto& [name, count] : count_ops(model)) {
    if (kComputingOps.find(" " + name + " ") == std::string_view::npos) continue;
    text += (text.empty() ? "" : " ") + name;
  }
  return text;
}

const std::string& entry(const Metadata& metadata, const std::string& key) {
  require(metadata.contains(key), "it is damaged: its entry '{}' is missing", key);
  return metadata.at(key);
}

template <class T>
T number(const Metadata& metadata, const std::string& key) {
  const std::string& text = entry(metadata, key);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size() && value >= 0,
          "it is damaged: its entry '{}' is '{}'", key, text);
  return value;
}

void check_tensors(const TensorMap& found, const TensorMap& wanted) {
  for (const auto& [name, tensor] : wanted) {
    const auto stored = found.find(name);
    require(stored != found.end(), "it is of another model or setup: it has no '{}'", name);
    require(stored->second.dtype() == tensor.dtype() && stored->second.shape() == tensor.shape(),
            "it is of another model: '{}' is {} there, but {} here", name, stored->second, tensor);
  }
  for (const auto& [name, tensor] : found) {
    require(wanted.contains(name), "it is of another model or setup: there is no '{}' here", name);
  }
}

Checkpoint unpack(Safetensors file, const Checkpoint& like) {
  Metadata& metadata = file.metadata;
  require(metadata["format"] == kFormat, "it is not a checkpoint of plait's");
  require(entry(metadata, "version") == std::to_string(kVersion),
          "it has version {}, and this plait reads version {}", metadata["version"], kVersion);
  Checkpoint checkpoint{.tensors = {file.tensors.begin(), file.tensors.end()}};
  const std::string stored_checksum = entry(metadata, "checksum");
  metadata.erase("checksum");
  require(checksum(checkpoint.tensors, metadata) == stored_checksum,
          "it is damaged: its checksum does not match");

  const auto check_identity = [&](const std::string& key) {
    require(entry(metadata, key) == like.identity.at(key),
            "it is of another model or setup: its {} is '{}', but '{}' here", key, metadata[key],
            like.identity.at(key));
  };
  // The most telling difference is named first.
  check_identity("optimizer");
  check_tensors(checkpoint.tensors, like.tensors);
  for (const auto& [key, text] : like.identity) check_identity(key);

  checkpoint.identity = like.identity;
  checkpoint.progress = {number<int64_t>(metadata, "steps"), number<uint64_t>(metadata, "seed")};
  if (metadata.contains("learning_rate")) {
    checkpoint.progress.learning_rate = number<double>(metadata, "learning_rate");
  }
  return checkpoint;
}

}  // namespace

Metadata model_identity(const Graph& model, const TensorMap& changing) {
  TensorMap frozen;
  for (const ValueId value : stored_values(model)) {
    const Tensor& tensor = *stored_tensor(model, value);
    const std::string& name = model.values[value].name;
    const bool is_numbers = tensor.kind() == Kind::Tensor && tensor.dtype() != DType::String;
    if (is_numbers && tensor.rank() > 0 && !changing.contains(name)) frozen.emplace(name, tensor);
  }
  return {{"set_of_ops", computing_ops(model)}, {"frozen_weights_checksum", checksum(frozen)}};
}

void write_checkpoint(const std::string& path, Checkpoint checkpoint) {
  for (auto& [name, tensor] : checkpoint.tensors) tensor = tensor.to_host();
  Safetensors file{.metadata = checkpoint.identity};
  for (const auto& [name, tensor] : checkpoint.tensors) file.tensors.set(name, tensor);
  const Progress& progress = checkpoint.progress;
  file.metadata["format"] = kFormat;
  file.metadata["version"] = std::to_string(kVersion);
  file.metadata["steps"] = std::to_string(progress.steps);
  file.metadata["seed"] = std::to_string(progress.seed);
  if (progress.learning_rate) {
    file.metadata["learning_rate"] = fmt::to_string(*progress.learning_rate);
  }
  file.metadata.erase("checksum");
  file.metadata.emplace("checksum", checksum(checkpoint.tensors, file.metadata));
  write_safetensors(path, file);
}

Checkpoint read_checkpoint(const std::string& path, const Checkpoint& like) {
  Safetensors file = read_safetensors(path);
  try {
    return unpack(std::move(file), like);
  } catch (const Error& error) {
    fail("cannot load the checkpoint '{}': {}", path, error.what());
  }
}

}  // namespace plait
