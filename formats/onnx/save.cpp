// Model::save and Model::to_bytes: where a model's bytes go.
#include "formats/onnx/save.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <exception>
#include <filesystem>
#include <random>

#include "formats/error_context.h"
#include "formats/onnx/exporter.h"
#include "formats/packing.h"
#include "plait/atomic_file.h"
#include "plait/model.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

/// Tensors in a side file start on page boundaries, so that other runtimes can map them.
constexpr uint64_t kSideFileAlignment = 4096;

/// Protobuf's view of a file. No exception may pass through Protobuf.
struct FileStream : google::protobuf::io::CopyingOutputStream {
  explicit FileStream(const std::string& path) : file(path) {}

  bool Write(const void* data, int bytes) override {
    try {
      file.write(data, bytes);
    } catch (const Error&) {
      failure = std::current_exception();
    }
    return !failure;
  }

  AtomicFile file;
  std::exception_ptr failure;
};

class SavedModel {
 public:
  explicit SavedModel(const Graph& graph) : tensors_(export_model(graph, model_)) {}

  /// The size of a file that holds everything.
  uint64_t size() const {
    uint64_t total = model_.ByteSizeLong();
    for (const auto& [proto, tensor] : tensors_)
      total += packed_size(tensor.dtype(), tensor.size());
    return total;
  }

  void embed_tensors() {
    for (const auto& [proto, tensor] : tensors_) proto->set_raw_data(bytes_of(packed(tensor)));
  }

  std::string bytes() const { return model_.SerializeAsString(); }

  void write(const std::string& path) const {
    require(model_.ByteSizeLong() <= std::numeric_limits<int>::max(),
            "its strings and nodes alone are larger than ONNX's limit of 2 GB");
    constexpr int kBufferBytes = 1 << 20;
    FileStream stream(path);
    google::protobuf::io::CopyingOutputStreamAdaptor buffered(&stream, kBufferBytes);
    const bool written = model_.SerializeToZeroCopyStream(&buffered) && buffered.Flush();
    if (stream.failure) std::rethrow_exception(stream.failure);
    require(written, "Protobuf could not write it");
    stream.file.commit();
  }

  // Two files cannot be replaced in one step. So the data first goes to a name of its own, which
  // the new model refers to until the usual name is free to be taken over. Whenever the process
  // stops, `path` is a whole model, the old one or the new, with the data that belongs to it.
  void write_with_side_file(const std::string& path) {
    const std::string usual = path + ".data";
    std::error_code error;
    if (!fs::exists(fs::symlink_status(usual, error))) return write_pair(path, usual);

    const std::string interim = message("{}.{}.data", path, std::random_device()());
    write_pair(path, interim);
    fs::remove(usual, error);
    fs::create_hard_link(interim, usual, error);
    if (error) return;  // on a file system without links, the data keeps its name
    refer_to(usual);
    write(path);
    fs::remove(interim, error);
  }

 private:
  void write_pair(const std::string& path, const std::string& side_path) {
    AtomicFile side(side_path);
    for (const auto& [proto, tensor] : tensors_) {
      side.write(std::string(-side.size() % kSideFileAlignment, '\0'));
      const Tensor data = packed(tensor);
      const auto note = [&](const char* key, const std::string& value) {
        onnx::StringStringEntryProto& entry = *proto->add_external_data();
        entry.set_key(key);
        entry.set_value(value);
      };
      proto->set_data_location(onnx::TensorProto::EXTERNAL);
      note("location", "");
      note("offset", std::to_string(side.size()));
      note("length", std::to_string(data.bytes()));
      side.write(bytes_of(data));
    }
    side.commit();
    refer_to(side_path);
    try {
      write(path);
    } catch (const Error&) {
      std::error_code ignored;
      fs::remove(side_path, ignored);
      throw;
    }
  }

  void refer_to(const fs::path& side_path) {
    for (const auto& [proto, tensor] : tensors_) {
      proto->mutable_external_data(0)->set_value(side_path.filename().string());
    }
  }

  onnx::ModelProto model_;
  std::vector<LargeTensor> tensors_;
};

}  // namespace

void save_onnx(const Graph& graph, const std::string& path, uint64_t max_bytes) {
  in_context("cannot save {}", "the model", [&] {
    SavedModel model(graph);
    if (model.size() > max_bytes) return model.write_with_side_file(path);
    model.embed_tensors();
    model.write(path);
  });
}

void Model::save(const std::string& path) const {
  save_onnx(*graph_, path);
}

std::string Model::to_bytes() const {
  return in_context("cannot save {}", "the model", [&] {
    SavedModel model(*graph_);
    require(model.size() <= kMaxOnnxFileBytes,
            "its {} bytes are more than ONNX's limit of 2 GB for one file; save it to a path",
            model.size());
    model.embed_tensors();
    return model.bytes();
  });
}

}  // namespace plait
