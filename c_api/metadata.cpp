// What a session says about its model: its inputs, its outputs and its metadata.
#include <algorithm>

#include "c_api/objects.h"

struct OrtModelMetadata : plait::ModelMetadata {};

namespace plait::c_api {
namespace {

const Port& port_at(const std::vector<Port>& ports, size_t index) {
  if (index < ports.size()) return ports[index];
  invalid("there are " + std::to_string(ports.size()) + ", so none has the index " +
          std::to_string(index));
}

template <std::vector<Port> OrtSession::* ports>
void define_ports(auto count, auto name, auto type) {
  count = [](const OrtSession& session, size_t& out) { out = (session.*ports).size(); };
  name = [](const OrtSession& session, size_t index, OrtAllocator& allocator, char*& out) {
    out = allocated_text(allocator, port_at(session.*ports, index).name);
  };
  type = [](const OrtSession& session, size_t index, OrtTypeInfo*& out) {
    out = new_type_info(port_at(session.*ports, index).type);
  };
}

template <std::string ModelMetadata::* field>
void define_text(auto getter) {
  getter = [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
    out = allocated_text(allocator, metadata.*field);
  };
}

}  // namespace

void define_metadata(OrtApi& api) {
  define_ports<&OrtSession::inputs>(PLAIT_ENTRY(SessionGetInputCount),
                                    PLAIT_ENTRY(SessionGetInputName),
                                    PLAIT_ENTRY(SessionGetInputTypeInfo));
  define_ports<&OrtSession::outputs>(PLAIT_ENTRY(SessionGetOutputCount),
                                     PLAIT_ENTRY(SessionGetOutputName),
                                     PLAIT_ENTRY(SessionGetOutputTypeInfo));
  define_ports<&OrtSession::initializers>(PLAIT_ENTRY(SessionGetOverridableInitializerCount),
                                          PLAIT_ENTRY(SessionGetOverridableInitializerName),
                                          PLAIT_ENTRY(SessionGetOverridableInitializerTypeInfo));
  PLAIT_ENTRY(SessionGetMemoryInfoForInputs) = [](const OrtSession&, const OrtMemoryInfo** out,
                                                  size_t count) {
    std::ranges::fill(array_of(out, count), &host_memory());
  };
  api.SessionGetMemoryInfoForOutputs = api.SessionGetMemoryInfoForInputs;

  PLAIT_ENTRY(SessionGetModelMetadata) = [](const OrtSession& session, OrtModelMetadata*& out) {
    out = new OrtModelMetadata{session.metadata};
  };
  define_text<&ModelMetadata::producer>(PLAIT_ENTRY(ModelMetadataGetProducerName));
  define_text<&ModelMetadata::graph_name>(PLAIT_ENTRY(ModelMetadataGetGraphName));
  define_text<&ModelMetadata::domain>(PLAIT_ENTRY(ModelMetadataGetDomain));
  define_text<&ModelMetadata::description>(PLAIT_ENTRY(ModelMetadataGetDescription));
  PLAIT_ENTRY(ModelMetadataGetGraphDescription) = [](const OrtModelMetadata&,
                                                     OrtAllocator& allocator, char*& out) {
    out = allocated_text(allocator, "");
  };
  PLAIT_ENTRY(ModelMetadataGetVersion) = [](const OrtModelMetadata& metadata, int64_t& out) {
    out = metadata.version;
  };
  PLAIT_ENTRY(ModelMetadataLookupCustomMetadataMap) = [](const OrtModelMetadata& metadata,
                                                         OrtAllocator& allocator, std::string key,
                                                         char*& out) {
    const auto found = metadata.properties.find(key);
    out = found == metadata.properties.end() ? nullptr : allocated_text(allocator, found->second);
  };
  PLAIT_ENTRY(ModelMetadataGetCustomMetadataMapKeys) =
      [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char**& keys, int64_t& count) {
        keys = allocated_array<char*>(allocator, metadata.properties.size());
        count = 0;
        for (const auto& [key, value] : metadata.properties) {
          keys[count++] = allocated_text(allocator, key);
        }
      };
  deleting(api.ReleaseModelMetadata);
}

}  // namespace plait::c_api
