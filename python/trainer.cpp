// Trainer. Every call that takes its lock lets go of the GIL first, since a step that holds the
// lock may be waiting for the GIL to call a schedule.
#include "plait/trainer.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/variant.h>

#include "plait/distributed.h"
#include "python/arrays.h"
#include "python/names.h"
#include "python/ports.h"
#include "runtime/distributed/job.h"

namespace plait::python {
namespace {

// Converts a call's arguments. What a distributed Trainer cannot take is refused on every rank.
template <class Convert>
auto convert_arguments(bool is_distributed, const Convert& convert) {
  try {
    return convert();
  } catch (const std::exception& error) {
    const std::string reason = error.what();
    if (is_distributed) without_gil([&] { distributed::Job::get().refuse(reason); });
    throw;
  }
}

class BoundTrainer : public Trainer {
 public:
  BoundTrainer(Trainer trainer, std::shared_ptr<const Schedule> schedule, bool is_distributed)
      : Trainer(std::move(trainer)),
        schedule_(std::move(schedule)),
        inputs_("input", inputs()),
        outputs_("output", outputs()),
        is_distributed_(is_distributed) {}

  bool is_distributed() const { return is_distributed_; }

  // Shows the schedule to Python's collector, since it is often a method of the Trainer's owner.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const nb::object schedule = nb::find(*nb::inst_ptr<BoundTrainer>(self)->schedule_);
    Py_VISIT(schedule.ptr());
    return 0;
  }

  DataByName step_on(const Feeds& feeds, std::optional<double> samples) {
    Borrower borrower(Borrower::DeviceTensors::Stay);
    const auto read_by_name = [&] { return borrower.read_feeds(feeds, inputs()); };
    // What is fed beyond the inputs may be a language model's empty cache.
    if (convert_arguments(is_distributed_, [&] { return to_dict(feeds).size(); }) >
        inputs_.size()) {
      const NamedTensors tensors = convert_arguments(is_distributed_, read_by_name);
      return to_python(without_gil([&] { return step(tensors, samples); }));
    }
    std::vector<Tensor> arguments(inputs_.size()), results(outputs_.size());
    convert_arguments(is_distributed_, [&] {
      inputs_.match(to_dict(feeds), [&](size_t i, nb::handle value) {
        arguments[i] = borrower.read(value, inputs()[i].type);
      });
    });
    without_gil([&] { step_into(arguments, results, samples); });
    nb::dict values;
    for (size_t i = 0; i < results.size(); ++i) values[outputs_.name(i)] = to_python(results[i]);
    return values;
  }

 private:
  /// The only copy, so that there is one reference to report.
  std::shared_ptr<const Schedule> schedule_;
  PortList inputs_;
  PortList outputs_;
  bool is_distributed_;
};

void init_trainer(BoundTrainer* self, const ModelLike& source, const Loss& loss,
                  const Optimizer& optimizer, const std::optional<Names>& trainable,
                  bool training_mode, uint64_t seed, const std::optional<Schedule>& schedule,
                  std::optional<double> clip_norm, int64_t accumulate,
                  const std::optional<LoRA>& lora, bool recompute, bool distributed,
                  const std::string& exchange_precision, bool shard_optimizer,
                  const std::string& device, std::optional<int> threads,
                  const std::string& precision, bool optimize,
                  const std::optional<Strings>& outputs, const Strings& disabled_patterns,
                  std::optional<int64_t> memory_limit) {
  Model model = convert_arguments(distributed, [&] { return to_model(source); });
  const Strings names =
      convert_arguments(distributed, [&] { return to_names(trainable, "trainable"); });
  const auto held = std::make_shared<const Schedule>(schedule.value_or(nullptr));
  const Schedule shared = [held](int64_t step) { return (*held)(step); };
  const TrainerOptions options{.loss = loss,
                               .optimizer = optimizer,
                               .trainable = names,
                               .training_mode = training_mode,
                               .seed = seed,
                               .schedule = *held ? shared : nullptr,
                               .clip_norm = clip_norm,
                               .accumulate = accumulate,
                               .lora = lora,
                               .recompute = recompute,
                               .distributed = distributed,
                               .exchange_precision = exchange_precision,
                               .shard_optimizer = shard_optimizer,
                               .device = device,
                               .threads = threads.value_or(0),
                               .precision = precision,
                               .optimize = optimize,
                               .outputs = outputs.value_or(Strings{}),
                               .disabled_patterns = disabled_patterns,
                               .memory_limit = memory_limit};
  new (self) BoundTrainer(without_gil([&] { return Trainer(std::move(model), options); }), held,
                          distributed);
}

DataByName evaluate(const BoundTrainer& self, const Feeds& feeds) {
  Borrower borrower(Borrower::DeviceTensors::Stay);
  const NamedTensors tensors = borrower.read_feeds(feeds, self.inputs());
  return to_python(without_gil([&] { return self.evaluate(tensors); }));
}

DataByName weights(const BoundTrainer& self) {
  return to_python(without_gil([&] { return self.weights(); }));
}

void set_weights(BoundTrainer& self, const Feeds& weights) {
  Borrower borrower;
  NamedTensors tensors;
  convert_arguments(self.is_distributed(), [&] {
    for (const auto& [name, array] : to_dict(weights)) {
      const std::string weight = to_string(name);
      try {
        tensors.set(weight, borrower.read(array, {}));
      } catch (...) {
        rethrow_about(message("weight '{}'", weight));
      }
    }
  });
  without_gil([&] { self.set_weights(tensors); });
}

void save(const BoundTrainer& self, const Path& path) {
  const std::string file = to_path(path);
  without_gil([&] { self.save(file); });
}

void save_checkpoint(BoundTrainer& self, const Path& path) {
  const std::string file = convert_arguments(self.is_distributed(), [&] { return to_path(path); });
  without_gil([&] { self.save_checkpoint(file); });
}

void load_checkpoint(BoundTrainer& self, const Path& path) {
  const std::string file = convert_arguments(self.is_distributed(), [&] { return to_path(path); });
  without_gil([&] { self.load_checkpoint(file); });
}

constexpr const char* kInitDoc =
    R"(Prepare a Model, or anything that plait.load takes, for training.

loss: the name of a value of the model, or a loss to attach, such as CrossEntropy("logits").
trainable: names or globs. By default, the parameters that the loss depends on, and no buffers or
    constants; with lora, only the adapters.
training_mode: puts BatchNormalization and Dropout in training mode, whatever the model says.
schedule: the factor on the learning rate, given the number of updates so far.
clip_norm: gradients whose joint norm exceeds this are scaled down to it.
accumulate: an update is made every this many steps, with the mean of their gradients.
recompute: computes most activations again in the backward pass rather than keeping them: less
    memory, more time.
distributed: trains one model with the other ranks of an MPI job, each of which feeds a part of the
    batch. All must call step, set_weights, save_checkpoint and load_checkpoint, in the same order.
exchange_precision: "bf16" sends gradients as bfloat16, which halves their bytes.
shard_optimizer: each rank keeps only its part of the optimiser's state.
memory_limit: the most bytes of the host's memory for weights, the optimiser's state and steps.

The other options are those of Session.)";

}  // namespace

void bind_trainer(nb::module_& m) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  m.def("rank", distributed::rank, Unlocked());
  m.def("ranks", distributed::size, Unlocked());
  m.def(
      "bytes_sent", [] { return distributed::Job::get().communicator().bytes_sent(); },
      "How many bytes of gradients and weights this rank has sent to others through MPI.");
  static const PyType_Slot slots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(BoundTrainer::traverse)}, {0, nullptr}};
  nb::class_<BoundTrainer>(m, "Trainer", nb::is_weak_referenceable(), nb::type_slots(slots),
                           R"(Trains a model's weights.

Calls from several threads take turns, and one that raises changes nothing.)")
      .def("__init__", init_trainer, "model"_a, "loss"_a = "loss", "optimizer"_a = Adam{},
           "trainable"_a = nb::none(), nb::kw_only(), "training_mode"_a = false, "seed"_a = 0,
           "schedule"_a = nb::none(), "clip_norm"_a = nb::none(), "accumulate"_a = 1,
           "lora"_a = nb::none(), "recompute"_a = false, "distributed"_a = false,
           "exchange_precision"_a = "fp32", "shard_optimizer"_a = false, "device"_a = "cpu",
           "threads"_a = nb::none(), "precision"_a = "fp32", "optimize"_a = true,
           "outputs"_a = nb::none(), "disabled_patterns"_a = nb::tuple(),
           "memory_limit"_a = nb::none(), kInitDoc)
      .def_prop_ro(
          "inputs", [](const BoundTrainer& self) { return self.inputs(); },
          "The model's inputs, and any that an attached loss adds, without a language model's "
          "cache.")
      .def_prop_ro(
          "outputs", [](const BoundTrainer& self) { return self.outputs(); },
          R"(The model's outputs, and the loss if it is not among them.

A language model's cache is left out, and so are its logits if the loss is a CrossEntropy: only
evaluate returns those.)")
      .def_prop_ro(
          "loss_name", [](const BoundTrainer& self) { return self.loss_name(); },
          "The output that is the loss. An attached one is \"loss\", unless that is taken.")
      .def_prop_ro(
          "trainable", [](const BoundTrainer& self) { return self.trainable(); },
          "The weights that are trained.")
      .def_prop_ro("steps", &Trainer::steps, Unlocked(), "How many steps have been taken.")
      .def_prop_rw("learning_rate", &Trainer::learning_rate, &Trainer::set_learning_rate,
                   Unlocked(), "Before the schedule's factor.")
      .def("step", &BoundTrainer::step_on, "feeds"_a, nb::kw_only(), "samples"_a = nb::none(),
           R"(Train on a batch, and return the outputs from before the update.

A step whose loss or gradient is not finite raises Error. Among ranks, the loss is that of the whole
batch, and samples is how much this rank's part counts: by default, the number of terms that its
loss is the mean of.)")
      .def("evaluate", evaluate, "feeds"_a,
           "Return the outputs with BatchNormalization and Dropout in inference mode.")
      .def("weights", weights,
           "Return copies of all weights: trained, frozen, running statistics and adapters.")
      .def("set_weights", set_weights, "weights"_a, "Replace some or all of the weights.")
      .def("model", &Trainer::model, Unlocked(),
           "Return the model with the new weights, and any adapters merged in, or beside quantised "
           "matrices.")
      .def("save", save, "path"_a, "Write model() as an ONNX file.")
      .def("save_checkpoint", save_checkpoint, "path"_a,
           "Write all that it takes to go on as if training had never stopped.")
      .def("load_checkpoint", load_checkpoint, "path"_a,
           "Go on from a checkpoint of the same model and optimiser.");
}

}  // namespace plait::python
