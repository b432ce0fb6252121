// Making sessions, and running them.
#include <algorithm>
#include <filesystem>
#include <memory>
#include <thread>

#include "c_api/objects.h"
#include "plait/op/kernel_context.h"
#include "plait/sharing.h"

namespace plait::c_api {
namespace {

using Positions = std::map<std::string, size_t, std::less<>>;

Positions positions_of(const std::vector<Port>& ports) {
  Positions positions;
  for (size_t i = 0; i < ports.size(); ++i) positions.emplace(ports[i].name, i);
  return positions;
}

size_t position_in(const Positions& positions, std::string_view name, const std::string& role) {
  if (const auto found = positions.find(name); found != positions.end()) return found->second;
  std::string known;
  for (const auto& entry : positions) known += (known.empty() ? "" : ", ") + entry.first;
  invalid("the model has no " + role + " '" + std::string(name) + "'; it has " + known);
}

Port with_sizes(Port port, const std::map<std::string, int64_t>& sizes) {
  if (!port.type.shape) return port;
  for (Dim& dim : *port.type.shape) {
    if (const auto size = sizes.find(to_string(dim)); size != sizes.end()) dim = size->second;
  }
  return port;
}

bool mentions(const Error& error, std::string_view text) {
  return std::string_view(error.what()).find(text) != text.npos;
}

OrtSession* new_session(const OrtEnv& env, const OrtSessionOptions* given,
                        const std::function<Model(const OrtSessionOptions&)>& read) {
  OrtSessionOptions options = given ? *given : OrtSessionOptions();
  if (!options.has_own_threads) options.session.threads = env.threads;
  std::optional<Model> model;
  try {
    model = read(options);
  } catch (const Error& error) {
    if (mentions(error, "no op named")) throw;
    throw Failure(mentions(error, "ONNX model") ? ORT_INVALID_PROTOBUF : ORT_INVALID_GRAPH,
                  error.what());
  }
  if (!options.optimized_model_path.empty()) model->save(options.optimized_model_path);
  const ModelMetadata about = metadata(*model);
  const std::vector<Port> outputs = declared_outputs(*model);

  // The model is handed over, so that its weights are freed as the session packs them.
  auto made = std::make_unique<OrtSession>(Session(std::move(*model), options.session), about);
  for (const Port& port : made->session.inputs()) {
    (port.has_default ? made->initializers : made->inputs)
        .push_back(with_sizes(port, options.sizes));
  }
  for (const Port& port : outputs) made->outputs.push_back(with_sizes(port, options.sizes));
  made->input_positions = positions_of(made->session.inputs());
  made->output_positions = positions_of(outputs);
  return made.release();
}

OrtSession* from_path(const OrtEnv& env, const std::string& path,
                      const OrtSessionOptions* options) {
  if (std::error_code unknown; !std::filesystem::exists(path, unknown)) {
    throw Failure(ORT_NO_SUCHFILE, "cannot load '" + path + "': there is no such file");
  }
  return new_session(env, options, [&](const OrtSessionOptions&) { return load(path); });
}

OrtSession* from_bytes(const OrtEnv& env, const void* data, size_t size,
                       const OrtSessionOptions* options) {
  const std::span bytes = array_of(static_cast<const std::byte*>(data), size);
  return new_session(env, options, [&](const OrtSessionOptions& all) {
    const auto folder = all.config.find("session.model_external_initializers_file_folder_path");
    return load(bytes, folder == all.config.end() ? "" : folder->second);
  });
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (b.kind() != Kind::Tensor) return false;
  const auto first = reinterpret_cast<uintptr_t>(a.raw());
  const auto second = reinterpret_cast<uintptr_t>(b.raw());
  return std::max(first, second) < std::min(first + a.bytes(), second + b.bytes());
}

// A run never writes to its inputs, so an output that takes the place of one is copied there.
bool is_written_by_run(const Tensor& buffer, std::span<const Tensor> feeds) {
  return buffer.kind() == Kind::Tensor && buffer.dtype() != DType::String &&
         std::ranges::none_of(feeds, [&](const Tensor& feed) { return overlap(buffer, feed); });
}

// ONNX Runtime does not check the shape of a scalar input, and clients do feed [1].
void squeeze_scalars(const std::vector<Port>& inputs, std::span<Tensor> feeds) {
  for (size_t i = 0; i < feeds.size(); ++i) {
    const std::optional<Dims>& declared = inputs[i].type.shape;
    if (declared && declared->empty() && feeds[i].size() == 1) feeds[i] = feeds[i].reshaped({});
  }
}

void run_checked(const OrtSession& session, const OrtRunOptions* options,
                 std::span<const Tensor> feeds, std::span<Tensor> results) {
  RunOptions stopping;
  if (options) stopping.cancelled = [options] { return options->terminate.load(); };
  try {
    session.session.run_into(feeds, results, stopping);
  } catch (const Error& error) {
    const std::string_view text = error.what();
    if (text.starts_with("input '") || text.starts_with("the buffer")) invalid(error.what());
    throw;
  }
}

/// The arguments of Run and RunAsync.
struct Call {
  Call(const OrtSession& session, const char* const* input_names, const OrtValue* const* inputs,
       size_t input_count, const char* const* output_names, size_t output_count, OrtValue** values)
      : feeds(session.session.inputs().size()), outputs(array_of(values, output_count)) {
    if (output_count == 0) invalid("no output is asked for");
    for (size_t i = 0; i < input_count; ++i) {
      const char* name = &item_at(array_of(input_names, input_count)[i]);
      feeds[session.input_position(name)] = item_at(array_of(inputs, input_count)[i]).tensor;
    }
    fetches.reserve(output_count);
    for (size_t i = 0; i < output_count; ++i) {
      const char* name = &item_at(array_of(output_names, output_count)[i]);
      fetches.push_back(
          {session.output_position(name), outputs[i] ? outputs[i]->tensor : Tensor()});
    }
  }

  void run(const OrtSession& session, const OrtRunOptions* options) {
    c_api::run(session, options, feeds, fetches);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i]) outputs[i] = new OrtValue;
      outputs[i]->tensor = std::move(fetches[i].tensor);
    }
  }

  std::vector<Tensor> feeds;
  std::span<OrtValue*> outputs;
  std::vector<Fetch> fetches;
};

void run_and_report(const OrtSession& session, const OrtRunOptions* options, Call call,
                    RunAsyncCallbackFn callback, void* user_data) {
  OrtStatus* status = nullptr;
  try {
    call.run(session, options);
  } catch (...) {
    status = current_status("RunAsync");
  }
  // Once it is called back, the client may free everything, or end the process.
  call.feeds.clear();
  callback(user_data, call.outputs.data(), status ? 0 : call.outputs.size(), status);
}

}  // namespace

void run(const OrtSession& session, const OrtRunOptions* options, std::span<Tensor> feeds,
         std::span<Fetch> fetches) {
  squeeze_scalars(session.session.inputs(), feeds);
  std::vector<Tensor> results(session.outputs.size());
  for (const Fetch& fetch : fetches) {
    if (is_written_by_run(fetch.tensor, feeds)) results[fetch.position] = fetch.tensor;
  }
  run_checked(session, options, feeds, results);

  for (Fetch& fetch : fetches) {
    Tensor& result = results[fetch.position];
    if (fetch.tensor.kind() != Kind::Tensor) {
      // The client may write to it. What stays behind serves an output that is asked for twice.
      fetch.tensor = unshared(std::move(result));
      if (std::ranges::count(fetches, fetch.position, &Fetch::position) > 1) result = fetch.tensor;
    } else if (result.kind() != Kind::Tensor || result.dtype() != fetch.tensor.dtype() ||
               result.shape() != fetch.tensor.shape()) {
      invalid("the buffer for output '" + session.outputs[fetch.position].name + "' must be " +
              to_string(result) + ", got " + to_string(fetch.tensor));
    } else {
      copy_elements(result, fetch.tensor);
    }
  }
}

void define_session(OrtApi& api) {
  PLAIT_ENTRY(CreateSession) = [](const OrtEnv& env, std::string path,
                                  const OrtSessionOptions* options,
                                  OrtSession*& out) { out = from_path(env, path, options); };
  PLAIT_ENTRY(CreateSessionWithPrepackedWeightsContainer) =
      [](const OrtEnv& env, std::string path, const OrtSessionOptions* options,
         OrtPrepackedWeightsContainer*, OrtSession*& out) { out = from_path(env, path, options); };
  PLAIT_ENTRY(CreateSessionFromArray) = [](const OrtEnv& env, const void* data, size_t size,
                                           const OrtSessionOptions* options, OrtSession*& out) {
    out = from_bytes(env, data, size, options);
  };
  PLAIT_ENTRY(CreateSessionFromArrayWithPrepackedWeightsContainer) =
      [](const OrtEnv& env, const void* data, size_t size, const OrtSessionOptions* options,
         OrtPrepackedWeightsContainer*,
         OrtSession*& out) { out = from_bytes(env, data, size, options); };
  deleting(api.ReleaseSession);

  PLAIT_ENTRY(Run) = [](OrtSession& session, const OrtRunOptions* options,
                        const char* const* input_names, const OrtValue* const* inputs,
                        size_t input_count, const char* const* output_names, size_t output_count,
                        OrtValue** outputs) {
    Call(session, input_names, inputs, input_count, output_names, output_count, outputs)
        .run(session, options);
  };
  PLAIT_ENTRY(RunAsync) = [](OrtSession& session, const OrtRunOptions* options,
                             const char* const* input_names, const OrtValue* const* inputs,
                             size_t input_count, const char* const* output_names,
                             size_t output_count, OrtValue** outputs, RunAsyncCallbackFn callback,
                             void* user_data) {
    if (!callback) invalid("the callback is null");
    Call call(session, input_names, inputs, input_count, output_names, output_count, outputs);
    std::thread(run_and_report, session, options, std::move(call), callback, user_data).detach();
  };
}

}  // namespace plait::c_api

size_t OrtSession::input_position(std::string_view name) const {
  return plait::c_api::position_in(input_positions, name, "input");
}

size_t OrtSession::output_position(std::string_view name) const {
  return plait::c_api::position_in(output_positions, name, "output");
}
