#include "runtime/backend/backend.h"

#include "builder/scope.h"
#include "patterns/patterns.h"

namespace plait {
namespace {

class ReferenceBackend final : public Backend {
 public:
  Graph lower(Graph graph) const override {
    const auto lacks_kernel = [](const NodeRef& node) { return !op_of(node).reference_kernel; };
    return rewrite(std::move(graph), {decomposing_pattern(lacks_kernel)},
                   {std::string(kCommonSubexpressions)});
  }

  Kernel kernel(const NodeRef&, std::vector<bool>&) const override { return nullptr; }
};

}  // namespace

std::shared_ptr<const Backend> make_reference_backend() {
  return std::make_shared<ReferenceBackend>();
}

}  // namespace plait
