// NumPy's .npy and .npz files. Errors name the file, and writing is atomic.
#pragma once

#include <map>
#include <string>

#include "plait/tensor.h"

namespace plait {

/// Reads either byte order and either axis order. Text arrays become strings; pickles are refused.
Tensor read_npy(const std::string& path);
/// The arrays of an archive, compressed or not, by their names without ".npy". With `unsupported`,
/// an array of a type that no tensor has is no error: it is noted there, with the reason.
NamedTensors read_npz(const std::string& path,
                      std::map<std::string, std::string>* unsupported = nullptr);

/// A type that NumPy lacks is written as one that holds it exactly: float32, int8 or uint8.
void write_npy(const std::string& path, const Tensor& tensor);
void write_npz(const std::string& path, const NamedTensors& tensors, bool compress = false);

}  // namespace plait
