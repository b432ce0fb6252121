// What plait/_generator.py is made of.
#include "plait/generator.h"

#include <nanobind/stl/map.h>

#include "python/bindings.h"

namespace plait::python {
namespace {

void init_generator(Generator* self, const Path& path, const std::string& device,
                    std::optional<int> threads, const std::string& precision) {
  const std::string folder = to_path(path);
  const SessionOptions options{
      .device = device, .threads = threads.value_or(0), .precision = precision};
  new (self) Generator(without_gil([&] { return Generator(folder, options); }));
}

Reply generate(const Generator& self, Ints prompt, std::optional<int64_t> max_tokens,
               std::optional<double> temperature, std::optional<int64_t> top_k,
               std::optional<double> top_p, std::optional<uint64_t> seed, const Strings& stop,
               const Ints& stop_ids) {
  return self.generate(std::move(prompt),
                       {max_tokens, temperature, top_k, top_p, seed, stop, stop_ids});
}

}  // namespace

void bind_generator(nb::module_& m) {
  nb::class_<Usage>(m, "Usage", "What a Reply has cost so far.")
      .def_ro("prompt_tokens", &Usage::prompt_tokens,
              "The tokens of the prompt that were read, which those still in the cache were not.")
      .def_ro("prompt_seconds", &Usage::prompt_seconds)
      .def_ro("steps", &Usage::steps,
              "The runs of the model after the prompt's, each for one token.")
      .def_ro("step_seconds", &Usage::step_seconds);
  nb::class_<Reply>(m, "Reply")
      .def("next", &Reply::next, nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("ids", &Reply::ids)
      .def_prop_ro("is_cut_short", &Reply::is_cut_short)
      .def_prop_ro("usage", &Reply::usage);
  nb::class_<Generator>(m, "Generator")
      .def("__init__", init_generator, "path"_a, "device"_a, "threads"_a.none(), "precision"_a)
      .def("generate", generate, "prompt"_a, "max_tokens"_a = nb::none(),
           "temperature"_a = nb::none(), "top_k"_a = nb::none(), "top_p"_a = nb::none(),
           "seed"_a = nb::none(), "stop"_a = nb::tuple(), "stop_ids"_a = nb::tuple())
      .def_prop_ro("tokenizer", &Generator::tokenizer)
      .def_prop_ro("context_length", &Generator::context_length)
      .def_prop_ro("chat_template",
                   [](const Generator& self) { return to_str(self.chat_template()); })
      .def_prop_ro("named_tokens", &Generator::named_tokens);
}

}  // namespace plait::python
