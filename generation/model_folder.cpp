#include "generation/model_folder.h"

#include "bpe/files.h"
#include "bpe/json_file.h"
#include "bpe/text_reader.h"
#include "bpe/vocabulary.h"

namespace plait {
namespace {

using bpe::Json;
using bpe::member;
using bpe::path_in;

// Does nothing if there is no such file.
void read_config(const std::string& folder, std::string_view name,
                 const std::function<void(const Json&)>& read) {
  const std::string path = path_in(folder, name);
  if (bpe::exists(path)) bpe::read_json(bpe::read_text(path), path, "a model's settings", read);
}

void read_limits(const Json& config, ModelFolder& folder) {
  for (const char* key : {"context_length", "max_position_embeddings", "n_positions", "max_seq_len",
                          "model_max_length"}) {
    // Where there is no limit, transformers writes 1e30.
    const Json& length = member(config, key);
    if (!folder.context_length && length.is_number() && length > 0 && length <= INT32_MAX)
      folder.context_length = length.get<int64_t>();
  }
  // One number is a list of itself.
  for (const Json& id : member(config, "eos_token_id")) folder.end_ids.push_back(id);
}

void read_tokenizer_config(const Json& config, ModelFolder& folder) {
  for (const auto& [name, token] : config.items()) {
    const Json& content = token.is_object() ? member(token, "content") : token;
    if (name.ends_with("_token") && content.is_string()) folder.named_tokens.emplace(name, content);
  }
  for (const Json& choice : member(config, "chat_template")) {
    if (choice.is_string()) folder.chat_template = choice;
    if (member(choice, "name") == "default") folder.chat_template = choice.at("template");
  }
}

}  // namespace

std::string model_file_at(const std::string& path) {
  if (!bpe::is_folder(path)) return path;
  std::string named;
  read_config(path, "genai_config.json", [&](const Json& config) {
    named = config.at("model").at("decoder").value("filename", "");
    require(!named.starts_with('/') && named.find("..") == named.npos,
            "the decoder '{}' lies outside the model's folder, which is not allowed", named);
  });
  if (!named.empty()) return path_in(path, named);

  Strings found;
  for (const std::string& folder : {path, path_in(path, "onnx")}) {
    if (!bpe::is_folder(folder)) continue;
    for (const char* name : {"model.onnx", "decoder_model_merged.onnx", "decoder_model.onnx"}) {
      if (bpe::exists(path_in(folder, name))) return path_in(folder, name);
    }
    for (const std::string& name : bpe::names_in(folder)) {
      if (name.ends_with(".onnx") && !name.starts_with('.')) found.push_back(path_in(folder, name));
    }
  }
  require(!found.empty(), "the folder '{}' has no model.onnx, nor any other ONNX file", path);
  require(found.size() == 1, "the folder '{}' has several models; name one of {}", path, found);
  return found[0];
}

ModelFolder::ModelFolder(const std::string& path) : model_file(model_file_at(path)) {
  require(bpe::exists(model_file), "there is no file or folder '{}'", model_file);
  std::string folder = bpe::is_folder(path) ? path : bpe::folder_of(path);
  if (!bpe::exists(path_in(folder, bpe::kTokenizerFile)) && bpe::name_of(folder) == "onnx")
    folder = path_in(folder, "..");
  tokenizer_file = path_in(folder, bpe::kTokenizerFile);
  require(bpe::exists(tokenizer_file), "the model's tokenizer, '{}', is missing", tokenizer_file);

  read_config(folder, "genai_config.json",
              [&](const Json& config) { read_limits(member(config, "model"), *this); });
  for (const char* name : {"generation_config.json", "config.json", "tokenizer_config.json",
                           "special_tokens_map.json", "chat_template.json"}) {
    read_config(folder, name, [&](const Json& config) {
      read_limits(config, *this);
      read_tokenizer_config(config, *this);
    });
  }
  const std::string template_file = path_in(folder, "chat_template.jinja");
  if (bpe::exists(template_file)) chat_template = bpe::read_text(template_file);
}

}  // namespace plait
