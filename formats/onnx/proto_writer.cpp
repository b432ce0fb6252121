#include "formats/onnx/proto_writer.h"

#include "formats/packing.h"
#include "ir/attributes.h"
#include "ir/dims.h"
#include "plait/op/check.h"

namespace plait {

void write_type(const Type& type, onnx::TypeProto& proto) {
  onnx::TypeProto* item = &proto;
  if (type.optional) item = item->mutable_optional_type()->mutable_elem_type();
  if (type.kind == Kind::Sequence) item = item->mutable_sequence_type()->mutable_elem_type();
  if (type.key != DType::Undefined) {
    item->mutable_map_type()->set_key_type(static_cast<int>(type.key));
    item = item->mutable_map_type()->mutable_value_type();
  }
  onnx::TypeProto::Tensor& tensor = *item->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape || type.key != DType::Undefined) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const Dim& dim : *type.shape) {
    onnx::TensorShapeProto::Dimension& written = *shape.add_dim();
    const std::string* name = symbol_name(dim);
    if (dim.is_constant()) written.set_dim_value(dim.value());
    if (name && !name->starts_with('?')) written.set_dim_param(*name);
  }
}

void ProtoWriter::write(const Tensor& tensor, onnx::TensorProto& proto) {
  require(tensor.kind() == Kind::Tensor, "ONNX can store only plain tensors, not {}", tensor);
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
  if (tensor.dtype() == DType::String) {
    for (const std::string& text : tensor.values<std::string>()) proto.add_string_data(text);
  } else if (tensor.bytes() < kLargeTensorBytes) {
    proto.set_raw_data(bytes_of(packed(tensor)));
  } else {
    large_tensors_.push_back({&proto, tensor});
  }
}

void ProtoWriter::write(const Attribute& attribute, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  const AttributeData& data = data_of(attribute);
  if (const auto* integer = std::get_if<int64_t>(&data)) {
    proto.set_type(Proto::INT);
    proto.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&data)) {
    proto.set_type(Proto::FLOAT);
    proto.set_f(static_cast<float>(*real));
  } else if (const auto* text = std::get_if<std::string>(&data)) {
    proto.set_type(Proto::STRING);
    proto.set_s(*text);
  } else if (const auto* ints = std::get_if<Ints>(&data)) {
    proto.set_type(Proto::INTS);
    for (const int64_t item : *ints) proto.add_ints(item);
  } else if (const auto* floats = std::get_if<Floats>(&data)) {
    proto.set_type(Proto::FLOATS);
    for (const double item : *floats) proto.add_floats(static_cast<float>(item));
  } else if (const auto* strings = std::get_if<Strings>(&data)) {
    proto.set_type(Proto::STRINGS);
    for (const std::string& item : *strings) proto.add_strings(item);
  } else if (const auto* tensor = std::get_if<Tensor>(&data)) {
    proto.set_type(Proto::TENSOR);
    write(*tensor, *proto.mutable_t());
  } else if (const auto* type = std::get_if<Type>(&data)) {
    proto.set_type(Proto::TYPE_PROTO);
    write_type(*type, *proto.mutable_tp());
  } else {
    fail("ONNX has no form for attribute '{}'", proto.name());
  }
}

}  // namespace plait
