// What the files beside a decoder say, as onnxruntime-genai's builder and Optimum write them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "plait/attributes.h"

namespace plait {

/// The decoder's ONNX file in a folder. Any other path is returned as it is.
std::string model_file_at(const std::string& path);

struct ModelFolder {
  /// From the folder, or an ONNX file in it.
  explicit ModelFolder(const std::string& path);

  std::string model_file, tokenizer_file;
  std::optional<int64_t> context_length;
  /// The tokens that end a text.
  Ints end_ids;
  std::string chat_template;
  /// Such as "eos_token".
  std::map<std::string, std::string> named_tokens;
};

}  // namespace plait
