// Optimisers, losses, LoRA and schedules: plain settings, whose defaults are those of C++.
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>

#include <tuple>
#include <utility>

#include "plait/trainer.h"
#include "python/bindings.h"

namespace plait::python {
namespace {

template <class Settings, class T, bool kRequired = false>
struct Field {
  const char* name;
  T Settings::* member;

  auto argument() const {
    if constexpr (kRequired) {
      return nb::arg(name);
    } else {
      return nb::arg(name) = T(Settings{}.*member);
    }
  }
};

template <class Settings, class T>
Field<Settings, T> field(const char* name, T Settings::* member) {
  return {name, member};
}

template <class Settings, class T>
Field<Settings, T, true> required(const char* name, T Settings::* member) {
  return {name, member};
}

std::string describe_settings(nb::handle self, const char* name, const Strings& fields) {
  std::string text;
  for (const std::string& each : fields) {
    const std::string value = to_string(nb::repr(self.attr(each.c_str())));
    text += message("{}{}={}", text.empty() ? "" : ", ", each, value);
  }
  return message("{}({})", name, text);
}

template <class Class, class Init, class... Arguments>
void def_init_ending_in_keyword(Class& bound, const Init& init, const Arguments&... arguments) {
  constexpr size_t kLast = sizeof...(Arguments) - 1;
  const std::tuple all{arguments...};
  [&]<size_t... kOthers>(std::index_sequence<kOthers...>) {
    bound.def("__init__", init, std::get<kOthers>(all)..., nb::kw_only(), std::get<kLast>(all));
  }(std::make_index_sequence<kLast>());
}

// A last field is keyword-only where PyTorch has another argument in its position.
enum class LastField { Positional, KeywordOnly };

// A class that is made from its fields, in their order, and never changes.
template <LastField kLast = LastField::Positional, class Settings, class... T, bool... kRequired>
void bind_settings(nb::module_& m, const char* name, const char* doc,
                   Field<Settings, T, kRequired>... fields) {
  nb::class_<Settings> bound(m, name, doc);
  const auto init = [fields...](Settings* self, T... values) {
    new (self) Settings;
    ((self->*fields.member = std::move(values)), ...);
  };
  if constexpr (kLast == LastField::KeywordOnly) {
    def_init_ending_in_keyword(bound, init, fields.argument()...);
  } else {
    bound.def("__init__", init, fields.argument()...);
  }
  (bound.def_ro(fields.name, fields.member), ...);
  bound.def("__repr__", [name, names = Strings{fields.name...}](nb::handle self) {
    return describe_settings(self, name, names);
  });
}

template <class Settings, class... More>
void bind_adam(nb::module_& m, const char* name, const char* doc, More... more) {
  constexpr LastField kLast = sizeof...(More) > 0 ? LastField::KeywordOnly : LastField::Positional;
  bind_settings<kLast>(m, name, doc, field("lr", &Settings::lr), field("betas", &Settings::betas),
                       field("eps", &Settings::eps), field("weight_decay", &Settings::weight_decay),
                       more...);
}

void bind_optimizers(nb::module_& m) {
  bind_settings(m, "SGD", "Stochastic gradient descent, with PyTorch's settings.",
                field("lr", &SGD::lr), field("momentum", &SGD::momentum),
                field("dampening", &SGD::dampening), field("weight_decay", &SGD::weight_decay),
                field("nesterov", &SGD::nesterov));
  bind_adam<Adam>(m, "Adam", R"(Adam, with PyTorch's settings.

epsilon_mode: "pytorch" adds eps after the second moment's bias is corrected; "onnx" adds it before,
as ONNX's operator and TensorFlow do.)",
                  field("epsilon_mode", &Adam::epsilon_mode));
  bind_adam<AdamW>(m, "AdamW", "Adam, with weight decay that stays out of the moments.",
                   field("epsilon_mode", &AdamW::epsilon_mode));
  bind_adam<LAMB>(m, "LAMB", "AdamW, with each tensor's update scaled to lr times its norm.");
  bind_settings<LastField::KeywordOnly>(
      m, "Adagrad", "Adagrad, with PyTorch's settings.", field("lr", &Adagrad::lr),
      field("lr_decay", &Adagrad::lr_decay), field("weight_decay", &Adagrad::weight_decay),
      field("eps", &Adagrad::eps));
  bind_settings(m, "RMSProp", "RMSProp, with PyTorch's settings.", field("lr", &RMSProp::lr),
                field("alpha", &RMSProp::alpha), field("eps", &RMSProp::eps),
                field("weight_decay", &RMSProp::weight_decay),
                field("momentum", &RMSProp::momentum), field("centered", &RMSProp::centered));
}

void bind_losses(nb::module_& m) {
  bind_settings<LastField::KeywordOnly>(
      m, "CrossEntropy",
      R"(The mean cross-entropy of a model's logits against a new input of class numbers.

soft_labels: the labels are instead probabilities of the logits' type and shape, such as one-hot rows.)",
      required("logits", &CrossEntropy::logits), field("labels", &CrossEntropy::labels),
      field("axis", &CrossEntropy::axis), field("ignore_index", &CrossEntropy::ignore_index),
      field("soft_labels", &CrossEntropy::soft_labels));
  bind_settings(m, "MeanSquaredError",
                "The mean squared difference of a model's value and a new input of its shape.",
                required("predictions", &MeanSquaredError::predictions),
                field("targets", &MeanSquaredError::targets));
  bind_settings(
      m, "BinaryCrossEntropy",
      "The mean binary cross-entropy of a model's value against a new input of its shape.",
      required("predictions", &BinaryCrossEntropy::predictions),
      field("targets", &BinaryCrossEntropy::targets),
      field("from_logits", &BinaryCrossEntropy::from_logits));
}

}  // namespace

void bind_training_options(nb::module_& m) {
  bind_optimizers(m);
  bind_losses(m);
  bind_settings(m, "LoRA", R"(Low-rank adapters: a matrix W acts as W + alpha / rank * B A.

targets: names or globs of weights that MatMul, Gemm or MatMulNBits nodes multiply by, or of those
    nodes.)",
                required("targets", &LoRA::targets), field("rank", &LoRA::rank),
                field("alpha", &LoRA::alpha));
  m.def("linear_schedule", linear_schedule, "steps"_a, "warmup"_a = 0, "last"_a = 0.0,
        "A factor that rises to 1 over `warmup` updates, then falls in a line to `last`.");
  m.def("cosine_schedule", cosine_schedule, "steps"_a, "warmup"_a = 0, "last"_a = 0.0,
        "A factor that rises to 1 over `warmup` updates, then falls along a cosine to `last`.");
  m.def("step_schedule", step_schedule, "period"_a, "factor"_a = 0.1,
        "A factor that starts at 1, and is multiplied by `factor` after every `period` updates.");
}

}  // namespace plait::python
