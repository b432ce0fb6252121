// Type and shape information.
#include <algorithm>

#include "c_api/objects.h"

struct OrtTensorTypeAndShapeInfo {
  ONNXTensorElementDataType element_type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  bool has_shape = false;
  /// -1 where the size is not a number.
  plait::Shape sizes;
  /// Empty where the size has no name. There may be fewer than sizes.
  std::vector<std::string> names;
};

struct OrtMapTypeInfo : plait::Type {};
struct OrtSequenceTypeInfo : plait::Type {};
struct OrtOptionalTypeInfo : plait::Type {};

/// It owns what each cast gives.
struct OrtTypeInfo {
  ONNXType kind;
  OrtTensorTypeAndShapeInfo tensor;
  OrtMapTypeInfo map;
  OrtSequenceTypeInfo sequence;
  OrtOptionalTypeInfo optional;
};

namespace plait::c_api {
namespace {

using ShapeInfo = OrtTensorTypeAndShapeInfo;

// ONNX Runtime numbers element types as ONNX does, except that it leaves this one out.
constexpr int kLeftOut = static_cast<int>(DType::Float8E8M0);

ONNXType onnx_type(Kind kind) {
  constexpr ONNXType kTypes[] = {ONNX_TYPE_TENSOR, ONNX_TYPE_SEQUENCE, ONNX_TYPE_MAP,
                                 ONNX_TYPE_UNKNOWN};
  return kTypes[static_cast<int>(kind)];
}

ShapeInfo shape_info(const Type& type) {
  ShapeInfo info{element_type(type.dtype), type.shape.has_value()};
  for (const Dim& dim : type.shape.value_or(Dims())) {
    // A size without a name is a symbol such as "?1".
    const std::string name = dim.is_constant() ? "" : to_string(dim);
    info.sizes.push_back(dim.is_constant() ? dim.value() : -1);
    info.names.push_back(name.find('?') == name.npos ? name : "");
  }
  return info;
}

Type type_of(const Tensor& value) {
  Type type{.dtype = value.dtype(), .kind = value.kind()};
  if (value.kind() == Kind::Tensor) type.shape = Dims(value.shape().begin(), value.shape().end());
  if (value.kind() == Kind::Map) type.key = value.items()[0].dtype();
  if (value.kind() == Kind::Sequence && !value.items().empty()) {
    type.key = type_of(value.items()[0]).key;
  }
  return type;
}

size_t element_count(const Shape& sizes) {
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) return -1;
  size_t count = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(count, size, &count)) invalid("the count of elements overflows");
  }
  return count;
}

void define_shapes(OrtApi& api) {
  PLAIT_ENTRY(CreateTensorTypeAndShapeInfo) = [](ShapeInfo*& out) { out = new ShapeInfo; };
  PLAIT_ENTRY(GetTensorTypeAndShape) = [](const OrtValue& value, ShapeInfo*& out) {
    out = new ShapeInfo{element_type(tensor_of(value).dtype()), true, value.tensor.shape()};
  };
  PLAIT_ENTRY(GetTensorElementTypeAndShapeDataReference) = [](const OrtValue& value,
                                                              ONNXTensorElementDataType& type,
                                                              const int64_t*& sizes, size_t& rank) {
    type = element_type(tensor_of(value).dtype());
    rank = value.tensor.rank();
    sizes = rank == 0 ? nullptr : value.tensor.shape().data();
  };
  PLAIT_ENTRY(SetTensorElementType) = [](ShapeInfo& info, ONNXTensorElementDataType type) {
    info.element_type = type;
  };
  PLAIT_ENTRY(SetDimensions) = [](ShapeInfo& info, const int64_t* sizes, size_t rank) {
    const std::span given = array_of(sizes, rank);
    info.sizes.assign(given.begin(), given.end());
    info.has_shape = true;
  };
  PLAIT_ENTRY(SetSymbolicDimensions) = [](ShapeInfo& info, const char** names, size_t rank) {
    info.names.clear();
    for (const char* name : array_of(names, rank)) info.names.push_back(text_at(name));
    info.sizes.resize(std::max(rank, info.sizes.size()), -1);
    info.has_shape = true;
  };
  PLAIT_ENTRY(GetTensorElementType) = [](const ShapeInfo& info, ONNXTensorElementDataType& out) {
    out = info.element_type;
  };
  PLAIT_ENTRY(TensorTypeAndShape_HasShape) = [](const ShapeInfo& info) { return info.has_shape; };
  PLAIT_ENTRY(GetDimensionsCount) = [](const ShapeInfo& info, size_t& out) {
    out = info.sizes.size();
  };
  PLAIT_ENTRY(GetDimensions) = [](const ShapeInfo& info, int64_t* out, size_t room) {
    const std::span sizes = array_of(out, std::min(room, info.sizes.size()));
    std::copy_n(info.sizes.begin(), sizes.size(), sizes.begin());
  };
  PLAIT_ENTRY(GetSymbolicDimensions) = [](const ShapeInfo& info, const char** out, size_t room) {
    const std::span names = array_of(out, std::min(room, info.sizes.size()));
    for (size_t axis = 0; axis < names.size(); ++axis) {
      names[axis] = axis < info.names.size() ? info.names[axis].c_str() : "";
    }
  };
  PLAIT_ENTRY(GetTensorShapeElementCount) = [](const ShapeInfo& info, size_t& out) {
    out = element_count(info.sizes);
  };
  deleting(api.ReleaseTensorTypeAndShapeInfo);
}

template <ONNXType kind, auto part, class Info>
void define_cast(auto cast) {
  cast = [](const OrtTypeInfo& info, const Info*& out) {
    out = info.kind == kind ? &(info.*part) : nullptr;
  };
}

}  // namespace

ONNXTensorElementDataType element_type(DType dtype) {
  const int number = static_cast<int>(dtype);
  return static_cast<ONNXTensorElementDataType>(number == kLeftOut ? 0
                                                                   : number - (number > kLeftOut));
}

DType dtype_of_element(ONNXTensorElementDataType type) {
  const int number = static_cast<int>(type);
  if (number <= 0 || number > ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) {
    invalid(std::to_string(number) + " is no element type");
  }
  return static_cast<DType>(number + (number >= kLeftOut));
}

OrtTypeInfo* new_type_info(const Type& type) {
  const ONNXType kind = type.optional ? ONNX_TYPE_OPTIONAL : onnx_type(type.kind);
  return new OrtTypeInfo{kind, shape_info(type), {type}, {type}, {type}};
}

void define_types(OrtApi& api) {
  define_shapes(api);
  PLAIT_ENTRY(GetValueType) = [](const OrtValue& value, ONNXType& out) {
    out = onnx_type(value.tensor.kind());
  };
  PLAIT_ENTRY(GetTypeInfo) = [](const OrtValue& value, OrtTypeInfo*& out) {
    out = value.tensor.kind() == Kind::None ? nullptr : new_type_info(type_of(value.tensor));
  };
  PLAIT_ENTRY(GetOnnxTypeFromTypeInfo) = [](const OrtTypeInfo& info, ONNXType& out) {
    out = info.kind;
  };
  PLAIT_ENTRY(GetDenotationFromTypeInfo) = [](const OrtTypeInfo&, const char*& out, size_t& size) {
    out = "";
    size = 0;
  };
  define_cast<ONNX_TYPE_TENSOR, &OrtTypeInfo::tensor, ShapeInfo>(
      PLAIT_ENTRY(CastTypeInfoToTensorInfo));
  define_cast<ONNX_TYPE_MAP, &OrtTypeInfo::map, OrtMapTypeInfo>(
      PLAIT_ENTRY(CastTypeInfoToMapTypeInfo));
  define_cast<ONNX_TYPE_SEQUENCE, &OrtTypeInfo::sequence, OrtSequenceTypeInfo>(
      PLAIT_ENTRY(CastTypeInfoToSequenceTypeInfo));
  define_cast<ONNX_TYPE_OPTIONAL, &OrtTypeInfo::optional, OrtOptionalTypeInfo>(
      PLAIT_ENTRY(CastTypeInfoToOptionalTypeInfo));

  PLAIT_ENTRY(GetMapKeyType) = [](const OrtMapTypeInfo& map, ONNXTensorElementDataType& out) {
    out = element_type(map.key);
  };
  PLAIT_ENTRY(GetMapValueType) = [](const OrtMapTypeInfo& map, OrtTypeInfo*& out) {
    out = new_type_info({map.dtype});
  };
  PLAIT_ENTRY(GetSequenceElementType) = [](const OrtSequenceTypeInfo& sequence, OrtTypeInfo*& out) {
    Type item = sequence;
    item.kind = item.key == DType::Undefined ? Kind::Tensor : Kind::Map;
    out = new_type_info(item);
  };
  PLAIT_ENTRY(GetOptionalContainedTypeInfo) = [](const OrtOptionalTypeInfo& optional,
                                                 OrtTypeInfo*& out) {
    Type content = optional;
    content.optional = false;
    out = new_type_info(content);
  };
  deleting(api.ReleaseTypeInfo);
}

}  // namespace plait::c_api
