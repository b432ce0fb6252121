#include "formats/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/byte_source.h"
#include "formats/error_context.h"
#include "formats/packing.h"
#include "ir/dims.h"
#include "plait/atomic_file.h"

namespace plait {
namespace {

using Json = nlohmann::json;

constexpr const char* kMetadataKey = "__metadata__";
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

struct TypeName {
  DType dtype;
  std::string_view name;
};

constexpr TypeName kTypeNames[] = {
    {DType::Float32, "F32"},
    {DType::Float64, "F64"},
    {DType::Float16, "F16"},
    {DType::BFloat16, "BF16"},
    {DType::Int8, "I8"},
    {DType::Int16, "I16"},
    {DType::Int32, "I32"},
    {DType::Int64, "I64"},
    {DType::UInt8, "U8"},
    {DType::UInt16, "U16"},
    {DType::UInt32, "U32"},
    {DType::UInt64, "U64"},
    {DType::Bool, "BOOL"},
    {DType::Complex64, "C64"},
    {DType::Float8E4M3FN, "F8_E4M3"},
    {DType::Float8E5M2, "F8_E5M2"},
    {DType::Float8E8M0, "F8_E8M0"},
};

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  std::pair<uint64_t, uint64_t> range;
};

Entry parse_entry(const std::string& name, const Json& fields) {
  const auto type_name = fields.at("dtype").get<std::string>();
  const TypeName* type = std::ranges::find(kTypeNames, type_name, &TypeName::name);
  require(type != std::end(kTypeNames), "tensor '{}' has the unsupported type {}", name, type_name);
  for (const char* key : {"shape", "data_offsets"}) {
    require(std::ranges::all_of(fields.at(key), &Json::is_number_unsigned),
            "the file is damaged: the {} of tensor '{}' must be whole numbers from 0 up", key,
            name);
  }
  return {name, type->dtype, fields.at("shape").get<Shape>(),
          fields.at("data_offsets").get<std::pair<uint64_t, uint64_t>>()};
}

std::vector<Entry> parse_header(const std::string& text, Safetensors& content) {
  std::vector<Entry> entries;
  try {
    const Json header = Json::parse(text);
    for (const auto& [name, fields] : header.items()) {
      if (name != kMetadataKey) {
        entries.push_back(parse_entry(name, fields));
      } else if (!fields.is_null()) {
        fields.get_to(content.metadata);
      }
    }
  } catch (const Json::exception& error) {
    fail("the safetensors header is damaged: {}", std::string(error.what()));
  }
  std::ranges::stable_sort(entries, {}, &Entry::range);
  return entries;
}

Safetensors read_content(const ByteSource& file) {
  file.refuse_placeholder();
  uint64_t header_bytes = 0;
  file.read(0, sizeof header_bytes, &header_bytes);
  require(header_bytes <= kMaxHeaderBytes && file.read(sizeof header_bytes, 1) == "{",
          "it is not a safetensors file, or it is damaged");

  Safetensors content;
  const uint64_t data_start = sizeof header_bytes + header_bytes;
  uint64_t position = 0;
  for (const Entry& entry : parse_header(file.read(sizeof header_bytes, header_bytes), content)) {
    const uint64_t bytes = packed_size(entry.dtype, product(entry.shape));
    require(entry.range == std::pair(position, position + bytes),
            "the file is damaged: the offsets of tensor '{}' do not fit its shape", entry.name);
    content.tensors.set(entry.name,
                        read_packed(file, data_start + position, entry.dtype, entry.shape));
    position += bytes;
  }
  require(data_start + position == file.size(),
          "the file is damaged: it goes on after its last tensor");
  return content;
}

std::string header_of(const Safetensors& content) {
  Json header = Json::object();
  if (!content.metadata.empty()) header[kMetadataKey] = content.metadata;
  uint64_t position = 0;
  for (const auto& [name, tensor] : content.tensors) {
    const TypeName* type = std::ranges::find(kTypeNames, tensor.dtype(), &TypeName::dtype);
    require(tensor.kind() == Kind::Tensor && type != std::end(kTypeNames) && name != kMetadataKey,
            "safetensors cannot hold '{}', which is {}", name, tensor);
    header[name] = {{"dtype", type->name},
                    {"shape", tensor.shape()},
                    {"data_offsets", {position, position + tensor.bytes()}}};
    position += tensor.bytes();
  }
  try {
    std::string text = header.dump();
    text.resize((text.size() + 7) / 8 * 8, ' ');
    return text;
  } catch (const Json::exception&) {
    fail("safetensors needs names and metadata in UTF-8");
  }
}

}  // namespace

Safetensors read_safetensors(const std::string& path) {
  return in_context("cannot read '{}'", path, [&] { return read_content(ByteSource(path)); });
}

void write_safetensors(const std::string& path, const Safetensors& content) {
  const std::string header = header_of(content);
  const uint64_t header_bytes = header.size();
  AtomicFile file(path);
  file.write(&header_bytes, sizeof header_bytes);
  file.write(header);
  for (const auto& [name, tensor] : content.tensors) file.write(tensor.raw(), tensor.bytes());
  file.commit();
}

}  // namespace plait
