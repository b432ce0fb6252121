// The ops of ai.onnx.ml that look each element up in a table.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "builder/scope.h"
#include "ops/ml/families.h"
#include "ops/ml/scores.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

// An order in which NaN comes last, and equals itself.
struct KeyOrder {
  bool operator()(double a, double b) const { return a < b || (std::isnan(b) && !std::isnan(a)); }
  bool operator()(int64_t a, int64_t b) const { return a < b; }
  bool operator()(const std::string& a, const std::string& b) const { return a < b; }
};

template <class F>
void dispatch_key(DType dtype, F&& f) {
  dispatch<double, int64_t, std::string>(dtype, f);
}

// `order` sorts the keys. Of equal keys, the last one counts.
void find_keys_kernel(KernelContext& c) {
  const Ints& order = c.attrs()[attr::order];
  const bool required = c.attrs()[attr::required];
  int64_t* position = c.output().data<int64_t>();
  dispatch_key(c.input(0).dtype(), [&]<class T>() {
    const T* keys = c.attrs()[attr::keys].data<T>();
    const auto key_at = [&](int64_t i) -> const T& { return keys[i]; };
    for (const T& x : c.input(0).values<T>()) {
      const auto after = std::ranges::upper_bound(order, x, KeyOrder(), key_at);
      const bool found = after != order.begin() && !KeyOrder()(keys[after[-1]], x);
      require(found || !required, "{} is not one of the categories", x);
      *position++ = found ? after[-1] : std::ssize(order);
    }
  });
}

// Each element's position among the keys, or the number of keys if it is none of them.
Value find_keys(Builder& b, const Value& x, const Tensor& keys, bool required = false) {
  // It is not registered, so its attributes can only come from here.
  static const Op op =
      Op(op::FindKeys).shape(same_shape).kernel(find_keys_kernel).no_gradient("it gives positions");
  require((x.dtype() == DType::String) == (keys.dtype() == DType::String),
          "keys of {} cannot be looked up by {}", keys.dtype(), x.type());
  DType common = is_float(x.dtype()) || is_float(keys.dtype()) ? DType::Float64 : DType::Int64;
  if (x.dtype() == DType::String) common = DType::String;
  // A key that was written as 0.1 has to meet the float32 nearest to it.
  const Tensor wide = (is_float(x.dtype()) ? keys.astype(x.dtype()) : keys).astype(common);
  Ints order(wide.size());
  std::iota(order.begin(), order.end(), 0);
  dispatch_key(common, [&]<class T>() {
    const T* elements = wide.data<T>();
    std::ranges::stable_sort(order, KeyOrder(), [&](int64_t i) -> const T& { return elements[i]; });
  });
  return Scope::of(b).add(op, {as_type(b, x, common)},
                          {{attr::keys, wide}, {attr::order, order}, {attr::required, required}});
}

Tensor default_for(DType dtype, const Attributes& attrs) {
  if (attrs.has(attr::default_tensor)) {
    const Tensor& given = attrs[attr::default_tensor];
    require(given.size() == 1, "default_tensor needs one element, got {}", given);
    return given.astype(dtype);
  }
  if (dtype == DType::String) return Tensor::scalar(attrs[attr::default_string]);
  if (is_float(dtype)) return Tensor::scalar(attrs[attr::default_float]).astype(dtype);
  return Tensor::scalar(attrs[attr::default_int64]).astype(dtype);
}

Value translate(Builder& b, const OpCall& c, const Tensor& keys, const Tensor& values) {
  require(keys.size() == values.size(), "has {} keys, but {} values", keys.size(), values.size());
  const Value choices = b.concat({values, default_for(values.dtype(), c.attrs).reshaped({1})}, 0);
  return b.gather(choices, find_keys(b, c.input(0), keys));
}

Results category_mapper(Builder& b, const OpCall& c) {
  const Tensor strings = required_list(c.attrs, {attr::cats_strings});
  const Tensor integers = required_list(c.attrs, {attr::cats_int64s});
  const bool from_strings = c.input(0).dtype() == DType::String;
  return from_strings ? translate(b, c, strings, integers) : translate(b, c, integers, strings);
}

void category_mapper_shape(ShapeContext& c) {
  c.set_dtype(0, c.dtype(0) == DType::String ? DType::Int64 : DType::String);
  same_shape(c);
}

Tensor encoded_values(const Attributes& attrs) {
  const Tensor floats = first_list(attrs, {attr::values_floats});
  if (floats.size() > 0) return floats.astype(DType::Float32);
  return required_list(
      attrs, {attr::values_tensor, attr::values_strings, attr::values_int64s, attr::values_floats});
}

Results label_encoder(Builder& b, const OpCall& c) {
  const Tensor keys = required_list(
      c.attrs, {attr::keys_tensor, attr::keys_strings, attr::keys_int64s, attr::keys_floats});
  return translate(b, c, keys, encoded_values(c.attrs));
}

void label_encoder_shape(ShapeContext& c) {
  c.set_dtype(0, encoded_values(c.attrs()).dtype());
  same_shape(c);
}

Results one_hot_encoder(Builder& b, const OpCall& c) {
  const Tensor categories = required_list(c.attrs, {attr::cats_strings, attr::cats_int64s});
  const Value x = c.input(0);
  const Value key = x.dtype() == DType::String ? x : as_type(b, x, DType::Int64);
  const Value position = find_keys(b, key, categories, !c.attrs[attr::zeros]);
  const Value is_hot = b.equal(b.unsqueeze(position, {-1}), positions(b, categories.size()));
  return b.cast(is_hot, DType::Float32);
}

}  // namespace

void register_ml_encoding_ops(OpRegistry& r) {
  r.define(op::ml::CategoryMapper).shape(category_mapper_shape).decompose(category_mapper);
  r.define(op::ml::LabelEncoder)
      .shape(label_encoder_shape)
      .decompose(label_encoder)
      .no_gradient("it looks values up");
  r.define(op::ml::OneHotEncoder).decompose(one_hot_encoder).no_gradient("it looks values up");
}

}  // namespace plait
