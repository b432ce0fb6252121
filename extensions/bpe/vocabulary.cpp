#include "bpe/vocabulary.h"

#include "bpe/alphabet.h"
#include "bpe/files.h"
#include "bpe/json_file.h"
#include "bpe/text_reader.h"

namespace plait::bpe {
namespace {

using Strings = std::vector<std::string>;

// `most` bounds the ids, and so the memory that a short file can ask for.
void set_token(Strings& tokens, const std::string& token, const Json& id, size_t most) {
  require(id.is_number_unsigned() && id.get<uint64_t>() < most,
          "the id of '{}' must be a whole number below {}", token, most);
  tokens.resize(std::max(tokens.size(), id.get<size_t>() + 1));
  std::string& slot = tokens[id.get<size_t>()];
  require(slot.empty() || slot == token, "'{}' and '{}' have the same id", slot, token);
  slot = token;
}

Strings tokens_from(const Json& ids, const Json& added = {}) {
  constexpr size_t kMaxUnusedIds = 1 << 16;
  const size_t most = ids.size() + added.size() + kMaxUnusedIds;
  Strings tokens;
  for (const auto& [token, id] : ids.get_ref<const Json::object_t&>())
    set_token(tokens, token, id, most);
  for (const Json& token : added) set_token(tokens, token.at("content"), token.at("id"), most);
  return tokens;
}

Strings read_merges(const std::string& path) {
  Strings merges;
  for_each_line(read_text(path), [&](std::string_view line, int64_t) {
    if (!merges.empty() || !line.starts_with("#version")) merges.emplace_back(line);
  });
  return merges;
}

const Json* byte_level_in(const Json& pre_tokenizer) {
  if (member(pre_tokenizer, "type") == "ByteLevel") return &pre_tokenizer;
  for (const Json& part : member(pre_tokenizer, "pretokenizers")) {
    if (const Json* found = byte_level_in(part)) return found;
  }
  return nullptr;
}

// Any of these would give other ids than plait does.
void require_byte_level_bpe(const Json& model, const Json& pre_tokenizer) {
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "without merges");
  require(type == "BPE", "the model {} is not supported, only byte-level BPE", type);
  if (!byte_level_in(shallow(pre_tokenizer))) {
    fail("BPE with {} is not supported, only with ByteLevel",
         pre_tokenizer.is_null() ? "no pre-tokenizer, as SentencePiece has it,"
                                 : "the pre-tokenizer " + pre_tokenizer.value("type", ""));
  }
  for (const char* setting :
       {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"}) {
    const Json& value = member(model, setting);
    const bool is_idle =
        std::string_view(setting) == "byte_fallback" && !model.at("vocab").contains("<0xC4>");
    require(is_idle || value.is_null() || value == "" || value == false || value == 0,
            "the setting {} is not supported", std::string(setting));
  }
}

std::string rules_of(const Json& file) {
  const Json& model = file.at("model");
  Json rules;
  for (const char* stage : {"added_tokens", "normalizer", "pre_tokenizer", "post_processor"})
    rules[stage] = shallow(member(file, stage));
  for (const char* setting : {"ignore_merges", "fuse_unk"})
    rules[setting] = member(model, setting) == true;
  const Json& unknown = member(model, "unk_token");
  if (unknown.is_string() && model.at("vocab").contains(unknown.get<std::string>()))
    rules["unk_id"] = model["vocab"][unknown.get<std::string>()];
  return rules.dump();
}

Vocabulary from_tokenizer_json(const Json& file) {
  const Json& pre_tokenizer = member(file, "pre_tokenizer");
  require_byte_level_bpe(file.at("model"), pre_tokenizer);
  Vocabulary vocabulary;
  vocabulary.tokens = tokens_from(file.at("model").at("vocab"), member(file, "added_tokens"));
  vocabulary.rules = rules_of(file);
  for (const Json& merge : file.at("model").at("merges")) {
    vocabulary.merges.push_back(merge.is_string() ? merge.get<std::string>()
                                                  : merge.at(0).get<std::string>() + ' ' +
                                                        merge.at(1).get<std::string>());
  }
  vocabulary.add_prefix_space = byte_level_in(pre_tokenizer)->value("add_prefix_space", true);
  return vocabulary;
}

}  // namespace

std::array<std::string, 3> file_texts(const Vocabulary& vocabulary) {
  std::string ids = "{";
  for (size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    ids.append(id > 0 ? "," : "").append(json_string(vocabulary.tokens[id]));
    ids.append(":").append(std::to_string(id));
  }
  ids += "}";

  std::string lines = "#version: 0.2\n", list;
  for (const std::string& merge : vocabulary.merges) {
    lines.append(merge).append("\n");
    list.append(list.empty() ? "" : ",").append(json_string(merge));
  }

  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", vocabulary.add_prefix_space},
                           {"trim_offsets", true},
                           {"use_regex", true}};
  // Written as text, since a Json object would lose the tokens' order.
  std::string whole = R"({"version":"1.0","added_tokens":[],"normalizer":null,)";
  whole += message(R"("pre_tokenizer":{},"decoder":{},)", byte_level.dump(), byte_level.dump());
  whole.append(R"("model":{"type":"BPE","vocab":)").append(ids);
  whole.append(R"(,"merges":[)").append(list).append("]}}\n");
  return {std::move(ids) + '\n', std::move(lines), std::move(whole)};
}

bool holds_vocabulary(const std::string& folder) {
  return exists(path_in(folder, kTokenizerFile)) || exists(path_in(folder, kVocabFile));
}

Vocabulary read_vocabulary(const std::string& path) {
  if (is_folder(path)) {
    require(holds_vocabulary(path), "the folder '{}' has no {} or {}", path, kTokenizerFile,
            kVocabFile);
    const std::string whole = path_in(path, kTokenizerFile);
    return read_vocabulary(exists(whole) ? whole : path_in(path, kVocabFile));
  }
  return read_json(
      read_text(path), path, "a tokenizer.json or a vocab.json", [&](const Json& file) {
        // In a vocab.json, "model" is a token.
        if (member(file, "model").is_object()) return from_tokenizer_json(file);
        return Vocabulary{tokens_from(file), read_merges(path_in(folder_of(path), kMergesFile))};
      });
}

}  // namespace plait::bpe
