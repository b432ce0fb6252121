// The ops of ai.onnx.ml that take or give maps.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ir/containers.h"
#include "ops/ml/families.h"
#include "ops/ml/scores.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

const Type& map_input(const ShapeContext& c) {
  const Type& type = c.input(0);
  require(type.kind == Kind::Map, "needs a map, got {}", type);
  return type;
}

// A row that holds values[sources[i]] at i, or `blank` where the source is negative.
Tensor row_of(const Tensor& values, const Ints& sources, const Tensor& blank) {
  Tensor row = Tensor::uninitialized(values.dtype(), {1, std::ssize(sources)});
  dispatch_size(values.dtype(), [&]<class T>() {
    const T* from = static_cast<const T*>(values.raw());
    const T& filler = *static_cast<const T*>(blank.raw());
    std::ranges::transform(sources, static_cast<T*>(row.raw()),
                           [&](int64_t source) { return source < 0 ? filler : from[source]; });
  });
  return row;
}

DType cast_map_dtype(const Attributes& attrs) {
  constexpr DType kTargets[] = {DType::Float32, DType::String, DType::Int64};
  return kTargets[choice(attrs, attr::cast_to, {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
}

bool is_sparse(const Attributes& attrs) {
  return choice(attrs, attr::map_form, {"DENSE", "SPARSE"}) == 1;
}

void cast_map_shape(ShapeContext& c) {
  require(map_input(c).key != DType::String, "needs a map with integer keys");
  c.set_dtype(0, cast_map_dtype(c.attrs()));
  c.set_shape(0, {1, is_sparse(c.attrs()) ? Dim(c.attrs()[attr::max_map]) : Dim::unknown()});
}

// Dense: the values in the order of their keys. Sparse: each at its key, among zeros.
void cast_map_kernel(KernelContext& c) {
  const Ints keys = to_ints(c.input(0).items()[0]);
  const DType dtype = cast_map_dtype(c.attrs());
  Ints sources(keys.size());
  if (is_sparse(c.attrs())) {
    sources.assign(c.attrs()[attr::max_map], -1);
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      require(keys[i] >= 0, "a sparse map cannot have the key {}", keys[i]);
      if (keys[i] < std::ssize(sources)) sources[keys[i]] = i;
    }
  } else {
    std::iota(sources.begin(), sources.end(), 0);
    std::ranges::sort(sources, {}, [&](int64_t i) { return keys[i]; });
  }
  const Tensor zero = Tensor::scalar(int64_t{0}).astype(dtype);
  c.set_output(0, row_of(c.input(0).items()[1].astype(dtype), sources, zero));
}

// The attribute that the keys' type calls for.
AttributeName vocabulary_name(DType key) {
  if (key == DType::String) return attr::string_vocabulary;
  return attr::int64_vocabulary;
}

void dict_vectorizer_shape(ShapeContext& c) {
  const Type& map = map_input(c);
  c.set_dtype(0, map.dtype);
  c.set_shape(0, {1, required_list(c.attrs(), {vocabulary_name(map.key)}).size()});
}

template <class Key>
Ints find_words(const std::vector<Key>& vocabulary, const Tensor& keys) {
  std::unordered_map<Key, int64_t> positions;
  int64_t next = 0;
  for (const Key& key : keys.values<Key>()) positions[key] = next++;
  Ints sources;
  for (const Key& word : vocabulary) {
    const auto found = positions.find(word);
    sources.push_back(found == positions.end() ? -1 : found->second);
  }
  return sources;
}

void dict_vectorizer_kernel(KernelContext& c) {
  const Tensor& keys = c.input(0).items()[0];
  const Tensor& values = c.input(0).items()[1];
  const Ints sources =
      keys.dtype() == DType::String
          ? find_words(c.attrs()[attr::string_vocabulary], keys)
          : find_words(c.attrs()[attr::int64_vocabulary], keys.astype(DType::Int64));
  c.set_output(0, row_of(values, sources, Tensor(values.dtype(), {})));
}

void zip_map_shape(ShapeContext& c) {
  const Tensor labels = class_labels(c.attrs());
  c.output() = Type{.dtype = DType::Float32, .kind = Kind::Sequence, .key = labels.dtype()};
  row_count(c);
  require(may_equal(c.shape(0).back(), labels.size()), "has {} labels, but the scores are {}",
          labels.size(), c.shape(0));
}

void zip_map_kernel(KernelContext& c) {
  const Tensor labels = class_labels(c.attrs());
  const Shape rows{c.input(0).size() / labels.size(), labels.size()};
  c.set_output(0, maps_of_rows({labels, c.input(0).clone().reshaped(rows)}));
}

}  // namespace

void register_ml_map_ops(OpRegistry& r) {
  r.define(op::ml::CastMap)
      .shape(cast_map_shape)
      .kernel(cast_map_kernel)
      .with(Trait::MakesOutputs)
      .no_gradient("a map has none");
  r.define(op::ml::DictVectorizer)
      .shape(dict_vectorizer_shape)
      .kernel(dict_vectorizer_kernel)
      .with(Trait::MakesOutputs)
      .no_gradient("a map has none");
  r.define(op::ml::ZipMap)
      .shape(zip_map_shape)
      .kernel(zip_map_kernel)
      .with(Trait::MakesOutputs)
      .no_gradient("a map has none");
}

}  // namespace plait
