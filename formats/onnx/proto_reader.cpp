#include "formats/onnx/proto_reader.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "formats/error_context.h"
#include "formats/onnx/wire.h"
#include "formats/packing.h"
#include "ir/convert.h"
#include "ir/dims.h"

namespace plait {
namespace {

/// A few bytes of a file can describe a sparse tensor of any size.
constexpr int64_t kMaxDenseElements = int64_t{1} << 30;

DType read_dtype(int number) {
  require(number > 0 && number <= static_cast<int>(DType::Int2), "element type {} is unknown",
          number);
  return static_cast<DType>(number);
}

Dim read_dim(const onnx::TensorShapeProto::Dimension& dim) {
  if (dim.has_dim_value()) return dim.dim_value() >= 0 ? Dim(dim.dim_value()) : Dim::unknown();
  const std::string& name = dim.dim_param();
  const bool is_placeholder = name.empty() || name == "-1" || name.starts_with('?');
  return is_placeholder ? Dim::unknown() : Dim(name);
}

template <class TensorType>
std::optional<Type> read_tensor_type(const TensorType& proto) {
  if (proto.elem_type() == onnx::TensorProto::UNDEFINED) return std::nullopt;
  Type type{.dtype = read_dtype(proto.elem_type())};
  if (proto.has_shape()) {
    type.shape.emplace();
    for (const auto& dim : proto.shape().dim()) type.shape->push_back(read_dim(dim));
  }
  return type;
}

Tensor from_bytes(std::string_view bytes, DType dtype, const Shape& shape) {
  const uint64_t needed = packed_size(dtype, product(shape));
  require(bytes.size() == needed, "{}{} needs {} bytes of data, but has {}", dtype, shape, needed,
          bytes.size());
  return read_packed(ByteSource(std::as_bytes(std::span(bytes))), 0, dtype, shape);
}

/// Each entry of a typed list holds `width` bytes of the raw data, in its low bytes.
template <class List>
Tensor from_list(const List& list, size_t width, DType dtype, const Shape& shape) {
  const uint64_t needed = packed_size(dtype, product(shape)) / width;
  require(list.size() == needed, "{}{} needs {} values, but has {}", dtype, shape, needed,
          list.size());
  const auto* entries = reinterpret_cast<const char*>(list.data());
  if (width == sizeof list[0]) return from_bytes({entries, needed * width}, dtype, shape);
  std::string bytes(needed * width, '\0');
  for (size_t i = 0; i < needed; ++i) std::memcpy(&bytes[i * width], &list[i], width);
  return from_bytes(bytes, dtype, shape);
}

Tensor from_typed_fields(const onnx::TensorProto& proto, DType dtype, const Shape& shape) {
  switch (dtype) {
    case DType::Float32:
    case DType::Complex64:
      return from_list(proto.float_data(), sizeof(float), dtype, shape);
    case DType::Float64:
    case DType::Complex128:
      return from_list(proto.double_data(), sizeof(double), dtype, shape);
    case DType::Int64:
      return from_list(proto.int64_data(), sizeof(int64_t), dtype, shape);
    case DType::UInt32:
    case DType::UInt64:
      return from_list(proto.uint64_data(), size_of(dtype), dtype, shape);
    case DType::String:
      require(proto.string_data_size() == product(shape), "{}{} needs {} values, but has {}", dtype,
              shape, product(shape), proto.string_data_size());
      return {shape, Strings(proto.string_data().begin(), proto.string_data().end())};
    default:
      return from_list(proto.int32_data(), size_of(dtype), dtype, shape);
  }
}

uint64_t parse_count(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  uint64_t count = 0;
  const auto [rest, status] = std::from_chars(text.data(), text.data() + text.size(), count);
  require(status == std::errc() && rest == text.data() + text.size(),
          "the {} of its external data must be a number of bytes, not '{}'", entry.key(), text);
  return count;
}

/// The position in the dense tensor of each value of a sparse one.
Ints sparse_positions(const Tensor& indices, int64_t count, const Shape& shape) {
  const Shape sizes = indices.rank() == 1 ? Shape{product(shape)} : shape;
  require(is_integer(indices.dtype()) && indices.size() == count * std::ssize(sizes),
          "indices {} do not fit {} values in a sparse tensor of shape {}", indices, count, shape);
  const Ints coordinates = to_ints(indices);
  Ints positions(count);
  auto next = coordinates.begin();
  for (int64_t& position : positions) {
    for (const int64_t size : sizes) {
      require(*next >= 0 && *next < size, "sparse index {} is outside shape {}", *next, shape);
      position = position * size + *next++;
    }
  }
  return positions;
}

/// Early files leave the kind out, and it must be told from the field that is set.
onnx::AttributeProto::AttributeType kind_of(const onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  if (proto.type() != Proto::UNDEFINED) return proto.type();
  if (proto.has_f()) return Proto::FLOAT;
  if (proto.has_i()) return Proto::INT;
  if (proto.has_s()) return Proto::STRING;
  if (proto.has_t()) return Proto::TENSOR;
  if (proto.floats_size() > 0) return Proto::FLOATS;
  return proto.strings_size() > 0 ? Proto::STRINGS : Proto::INTS;
}

}  // namespace

std::optional<Type> read_type(const onnx::TypeProto& proto) {
  std::optional<Type> type;
  if (proto.has_tensor_type()) return read_tensor_type(proto.tensor_type());
  if (proto.has_sparse_tensor_type()) return read_tensor_type(proto.sparse_tensor_type());
  if (proto.has_optional_type() && (type = read_type(proto.optional_type().elem_type()))) {
    type->optional = true;
  }
  if (proto.has_sequence_type() && (type = read_type(proto.sequence_type().elem_type()))) {
    require(type->kind != Kind::Sequence, "sequences of sequences are not supported");
    type->kind = Kind::Sequence;
  }
  if (proto.has_map_type() && (type = read_type(proto.map_type().value_type()))) {
    require(type->kind == Kind::Tensor, "maps of sequences or maps are not supported");
    type->kind = Kind::Map;
    type->key = read_dtype(proto.map_type().key_type());
    type->shape.reset();
  }
  return type;
}

Tensor ProtoReader::tensor(const onnx::TensorProto& proto) {
  return in_context("tensor '{}'", proto.name(), [&] {
    const DType dtype = read_dtype(proto.data_type());
    const Shape shape(proto.dims().begin(), proto.dims().end());
    const auto is_in_model = [](const auto& entry) { return entry.key() == kOffsetInModel; };
    // onnx.load() leaves stale notes on external data in tensors that it has read in.
    if (!proto.raw_data().empty()) return from_bytes(proto.raw_data(), dtype, shape);
    if (proto.data_location() == onnx::TensorProto::EXTERNAL ||
        std::ranges::any_of(proto.external_data(), is_in_model)) {
      return stored_elsewhere(proto, dtype, shape);
    }
    return from_typed_fields(proto, dtype, shape);
  });
}

Tensor ProtoReader::stored_elsewhere(const onnx::TensorProto& proto, DType dtype,
                                     const Shape& shape) {
  const uint64_t needed = packed_size(dtype, product(shape));
  std::string location;
  uint64_t offset = 0;
  uint64_t length = needed;
  std::optional<uint64_t> offset_in_model;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_count(entry);
    if (entry.key() == "length") length = parse_count(entry);
    if (entry.key() == kOffsetInModel) offset_in_model = parse_count(entry);
  }
  // Some writers give a length of 0 for "as much as the tensor needs".
  require(length == needed || length == 0, "{}{} needs {} bytes of data, but has {}", dtype, shape,
          needed, length);
  if (offset_in_model) return read_packed(model_file_, *offset_in_model, dtype, shape);
  return in_context("external data file '{}'", location.c_str(),
                    [&] { return read_packed(side_files_.open(location), offset, dtype, shape); });
}

Tensor ProtoReader::tensor(const onnx::SparseTensorProto& proto) {
  const Tensor values = tensor(proto.values());
  return in_context("sparse tensor '{}'", proto.values().name(), [&] {
    const Shape shape(proto.dims().begin(), proto.dims().end());
    require(product(shape) <= kMaxDenseElements, "shape {} has more than the limit of {} elements",
            shape, kMaxDenseElements);
    Tensor dense(values.dtype(), shape);
    if (values.size() == 0) return dense;
    const Ints positions = sparse_positions(tensor(proto.indices()), values.size(), shape);
    const size_t width = size_of(values.dtype());
    for (size_t i = 0; i < positions.size(); ++i) {
      if (values.dtype() == DType::String) {
        dense.data<std::string>()[positions[i]] = values.data<std::string>()[i];
      } else {
        std::memcpy(static_cast<char*>(dense.raw()) + positions[i] * width,
                    bytes_of(values).data() + i * width, width);
      }
    }
    return dense;
  });
}

Attribute ProtoReader::attribute(const onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  // Each expansion of a function makes another copy, and only tensors count themselves.
  const size_t numbers = static_cast<size_t>(proto.ints_size()) + proto.floats_size();
  require_room(proto.ByteSizeLong() + numbers * sizeof(double) +
               proto.strings_size() * sizeof(std::string));
  switch (kind_of(proto)) {
    case Proto::INT:
      return proto.i();
    case Proto::FLOAT:
      return static_cast<double>(proto.f());
    case Proto::STRING:
      return proto.s();
    case Proto::INTS:
      return Ints(proto.ints().begin(), proto.ints().end());
    case Proto::FLOATS:
      return Floats(proto.floats().begin(), proto.floats().end());
    case Proto::STRINGS:
      return Strings(proto.strings().begin(), proto.strings().end());
    case Proto::TENSOR:
      return tensor(proto.t());
    case Proto::SPARSE_TENSOR:
      return tensor(proto.sparse_tensor());
    case Proto::TYPE_PROTO:
      if (std::optional<Type> type = read_type(proto.tp())) return *std::move(type);
      fail("attribute '{}' has no element type", proto.name());
    default:
      fail("attribute '{}' is of a kind that no op takes", proto.name());
  }
}

}  // namespace plait
