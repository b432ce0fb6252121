// Session. Its run() is on the path of models that take microseconds, so it does little.
#include <nanobind/stl/map.h>

#include <chrono>

#include "python/arrays.h"
#include "python/ports.h"

namespace plait::python {
namespace {

Session compile(Model model, const SessionOptions& options) {
  return without_gil([&] { return Session(std::move(model), options); });
}

// The event must outlive the result. It is asked only now and then, since that takes the GIL.
std::function<bool()> watch_event(nb::handle event) {
  if (!nb::hasattr(event, "is_set"))
    fail("cancel needs a threading.Event, got {}", class_name(event));
  using Clock = std::chrono::steady_clock;
  return [event, next = Clock::time_point()]() mutable {
    if (Clock::now() < next) return false;
    const nb::gil_scoped_acquire locked;
    next = Clock::now() + std::chrono::milliseconds(20);
    return static_cast<bool>(nb::bool_(event.attr("is_set")()));
  };
}

PLAIT_PYTHON_ALIAS(Event);

class BoundSession {
 public:
  BoundSession(const ModelLike& model, const SessionOptions& options)
      : session_(compile(to_model(model), options)),
        inputs_("input", session_.inputs()),
        outputs_("output", session_.outputs()) {}

  std::vector<Port> inputs() const { return session_.inputs(); }
  std::vector<Port> outputs() const { return session_.outputs(); }

  DataByName run(const Feeds& feeds, const std::optional<Feeds>& out, std::optional<double> timeout,
                 const std::optional<Event>& cancel) const {
    RunOptions options;
    options.timeout = timeout;
    if (cancel) options.cancelled = watch_event(*cancel);
    Borrower borrower(Borrower::DeviceTensors::Stay);
    std::vector<Tensor> tensors(inputs_.size() + outputs_.size());
    const std::span arguments = std::span(tensors).first(inputs_.size());
    const std::span results = std::span(tensors).last(outputs_.size());
    const std::vector<Port>& ports = session_.inputs();
    inputs_.match(by_name(feeds), [&](size_t i, nb::handle value) {
      arguments[i] = borrower.read(value, ports[i].type);
    });
    std::vector<nb::object> buffers;
    if (out) {
      buffers.resize(outputs_.size());
      outputs_.match(to_dict(*out), [&](size_t i, nb::handle buffer) {
        results[i] = borrower.write(buffer);
        buffers[i] = nb::borrow(buffer);
      });
    }
    {
      const nb::gil_scoped_release unlocked;
      session_.run_into(arguments, results, options);
    }
    nb::dict values;
    for (size_t i = 0; i < results.size(); ++i) {
      values[outputs_.name(i)] = out && buffers[i].is_valid() ? buffers[i] : to_python(results[i]);
    }
    return values;
  }

  DataByName trace(const Feeds& feeds, const Path& path) const {
    Borrower borrower(Borrower::DeviceTensors::Stay);
    const NamedTensors tensors = borrower.read_feeds(by_name(feeds), session_.inputs());
    const std::string file = to_path(path);
    return to_python(without_gil([&] { return session_.trace(tensors, file); }));
  }

  DataByName state() const {
    return to_python(without_gil([&] { return session_.state(); }));
  }

  void reset_state() const {
    without_gil([&] { session_.reset_state(); });
  }

 private:
  // A pandas DataFrame is known by its attributes, so that pandas is never imported here.
  nb::dict by_name(const Feeds& feeds) const {
    if (PyDict_Check(feeds.ptr()) || !nb::hasattr(feeds, "iloc") || !nb::hasattr(feeds, "columns"))
      return to_dict(feeds);
    return to_dict(nb::module_::import_("plait._frames").attr("feeds_of")(feeds, inputs()));
  }

  Session session_;
  PortList inputs_;
  PortList outputs_;
};

void init_session(BoundSession* self, const ModelLike& model, const std::string& device,
                  std::optional<int> threads, const std::string& precision, bool optimize,
                  const std::optional<Strings>& outputs, const Strings& disabled_patterns,
                  const std::optional<std::map<std::string, std::string>>& state,
                  std::optional<int64_t> memory_limit) {
  SessionOptions options{.device = device,
                         .threads = threads.value_or(0),
                         .precision = precision,
                         .optimize = optimize,
                         .outputs = outputs.value_or(Strings{}),
                         .disabled_patterns = disabled_patterns};
  if (state) options.state = *state;
  options.memory_limit = memory_limit;
  new (self) BoundSession(model, options);
}

}  // namespace

void bind_session(nb::module_& m) {
  nb::class_<BoundSession>(m, "Session", nb::is_weak_referenceable(),
                           R"(A model compiled for a device.

Many threads may run one Session at once, and it stays usable after an error.)")
      .def("__init__", init_session, "model"_a, "device"_a = "cpu", "threads"_a = nb::none(),
           "precision"_a = "fp32", "optimize"_a = true, "outputs"_a = nb::none(), nb::kw_only(),
           "disabled_patterns"_a = nb::tuple(), "state"_a = nb::none(),
           "memory_limit"_a = nb::none(),
           R"(Compile a Model, or anything that plait.load takes.

threads: by default, every core that the process may use.
precision: "bf16" rounds the operands of matrix products and convolutions to bfloat16.
optimize: without it, the graph runs as it is written, on the reference kernels.
outputs: the values to return, intermediates included; by default, the model's outputs.
disabled_patterns: rewrites to leave out, by name.
state: for each of these outputs, the input that it becomes in the next run, unless that is fed.
    They are kept rather than returned, and a key/value cache grows in place.
memory_limit: the most bytes of the host's memory for weights and for all runs under way.)")
      .def_prop_ro("inputs", [](const BoundSession& self) { return self.inputs(); })
      .def_prop_ro("outputs", [](const BoundSession& self) { return self.outputs(); })
      .def("run", &BoundSession::run, "feeds"_a, nb::kw_only(), "out"_a = nb::none(),
           "timeout"_a = nb::none(), "cancel"_a = nb::none(),
           R"(Return the outputs by name, in order. The GIL is released meanwhile.

Inputs are read where they lie, and never written to. `feeds` may be a pandas DataFrame with a column
for each input. The outputs named in `out` are written into the arrays given there, which need the
right type and shape. The run ends with an Error after `timeout` seconds, or once `cancel`, a
threading.Event, is set.)")
      .def("trace", &BoundSession::trace, "feeds"_a, "path"_a,
           "As run, and write the time of each step to a JSON file that Perfetto opens.")
      .def("state", &BoundSession::state, "Return copies of what is carried, by the inputs' names.")
      .def("reset_state", &BoundSession::reset_state,
           "Forget what is carried, so that the next run is as the first.");
}

}  // namespace plait::python
