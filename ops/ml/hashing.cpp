// MurmurHash3, with which scikit-learn's FeatureHasher gives each feature a column.
#include <bit>
#include <cstring>

#include "ops/ml/families.h"
#include "ops/op_kit.h"

namespace plait {
namespace {

/// Austin Appleby's function, in its form for 32-bit x86.
uint32_t murmur_hash3(std::string_view key, uint32_t seed) {
  uint32_t hash = seed;
  for (size_t start = 0; start < key.size(); start += 4) {
    const size_t length = std::min<size_t>(4, key.size() - start);
    uint32_t word = 0;
    std::memcpy(&word, key.data() + start, length);
    hash ^= std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
    if (length == 4) hash = std::rotl(hash, 13) * 5 + 0xe6546b64U;
  }
  hash ^= static_cast<uint32_t>(key.size());
  hash = (hash ^ (hash >> 16)) * 0x85ebca6bU;
  hash = (hash ^ (hash >> 13)) * 0xc2b2ae35U;
  return hash ^ (hash >> 16);
}

void hash_shape(ShapeContext& c) {
  c.set_dtype(0, c.attrs()[attr::positive] ? DType::UInt32 : DType::Int32);
  same_shape(c);
}

// A number's key is its bytes.
void hash_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const auto seed = static_cast<uint32_t>(c.attrs()[attr::seed]);
  const size_t width = size_of(x.dtype());
  auto* hashes = static_cast<uint32_t*>(c.output().raw());
  for (int64_t i = 0; i < x.size(); ++i) {
    const std::string_view key =
        x.dtype() == DType::String
            ? std::string_view(x.data<std::string>()[i])
            : std::string_view(static_cast<const char*>(x.raw()) + i * width, width);
    hashes[i] = murmur_hash3(key, seed);
  }
}

}  // namespace

void register_ml_hashing(OpRegistry& r) {
  r.define(op::microsoft::MurmurHash3)
      .shape(hash_shape)
      .kernel(hash_kernel)
      .no_gradient("a hash is an integer");
}

}  // namespace plait
