// I/O binding: inputs and outputs that are named once.
#include <algorithm>

#include "c_api/objects.h"

struct OrtIoBinding {
  struct Output {
    std::string name;
    /// Whether each run makes the tensor, rather than writing into the client's.
    bool is_allocated;
    /// A run fills it in, though the API passes the binding as const.
    mutable plait::Tensor tensor;
  };

  const OrtSession& session;
  std::map<std::string, plait::Tensor> inputs;
  /// In the order that they were first bound.
  std::vector<Output> outputs;
};

namespace plait::c_api {
namespace {

void bind_output(OrtIoBinding& binding, const std::string& name, const Tensor& buffer) {
  binding.session.output_position(name);
  const OrtIoBinding::Output output{name, buffer.kind() != Kind::Tensor, buffer};
  const auto earlier = std::ranges::find(binding.outputs, name, &OrtIoBinding::Output::name);
  if (earlier == binding.outputs.end()) return binding.outputs.push_back(output);
  *earlier = output;
}

void run_bound(const OrtSession& session, const OrtRunOptions* options,
               const OrtIoBinding& binding) {
  if (binding.outputs.empty()) invalid("no output is bound");
  std::vector<Tensor> feeds(session.session.inputs().size());
  for (const auto& [name, tensor] : binding.inputs) feeds[session.input_position(name)] = tensor;
  std::vector<Fetch> fetches;
  for (const OrtIoBinding::Output& output : binding.outputs) {
    fetches.push_back(
        {session.output_position(output.name), output.is_allocated ? Tensor() : output.tensor});
  }
  run(session, options, feeds, fetches);
  for (size_t i = 0; i < fetches.size(); ++i) binding.outputs[i].tensor = fetches[i].tensor;
}

}  // namespace

void define_binding(OrtApi& api) {
  PLAIT_ENTRY(CreateIoBinding) = [](OrtSession& session, OrtIoBinding*& out) {
    out = new OrtIoBinding{session};
  };
  PLAIT_ENTRY(BindInput) = [](OrtIoBinding& binding, std::string name, const OrtValue& value) {
    binding.session.input_position(name);
    binding.inputs[name] = value.tensor;
  };
  PLAIT_ENTRY(BindOutput) = [](OrtIoBinding& binding, std::string name, const OrtValue& value) {
    bind_output(binding, name, value.tensor);
  };
  PLAIT_ENTRY(BindOutputToDevice) = [](OrtIoBinding& binding, std::string name,
                                       const OrtMemoryInfo& memory) {
    require_host(memory);
    bind_output(binding, name, {});
  };
  PLAIT_ENTRY(ClearBoundInputs) = [](OrtIoBinding& binding) { binding.inputs.clear(); };
  PLAIT_ENTRY(ClearBoundOutputs) = [](OrtIoBinding& binding) { binding.outputs.clear(); };
  PLAIT_ENTRY(RunWithBinding) = [](OrtSession& session, const OrtRunOptions* options,
                                   const OrtIoBinding& binding) {
    run_bound(session, options, binding);
  };

  PLAIT_ENTRY(GetBoundOutputNames) = [](const OrtIoBinding& binding, OrtAllocator& allocator,
                                        char*& names, size_t*& lengths, size_t& count) {
    std::string joined;
    lengths = allocated_array<size_t>(allocator, binding.outputs.size());
    count = 0;
    for (const OrtIoBinding::Output& output : binding.outputs) {
      joined += output.name;
      lengths[count++] = output.name.size();
    }
    names = count == 0 ? nullptr : allocated_text(allocator, joined);
  };
  PLAIT_ENTRY(GetBoundOutputValues) = [](const OrtIoBinding& binding, OrtAllocator& allocator,
                                         OrtValue**& values, size_t& count) {
    values = allocated_array<OrtValue*>(allocator, binding.outputs.size());
    count = 0;
    for (const OrtIoBinding::Output& output : binding.outputs) {
      values[count++] = new OrtValue{output.tensor};
    }
  };
  // All values are on the host, and a run has ended when it returns.
  ignore(api.SynchronizeBoundInputs, api.SynchronizeBoundOutputs);
  deleting(api.ReleaseIoBinding);
}

}  // namespace plait::c_api
