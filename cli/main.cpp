// The `plait` command. It exits with 1 after an error, and with 2 if the arguments make no sense.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/command.h"
#include "cli/files.h"
#include "plait/error.h"
#include "plait/version.h"

namespace plait::cli {
namespace {

void add_plugin_option(CLI::App& app) {
  const auto load_all = [](const std::vector<std::string>& paths) {
    for (const std::string& path : paths) read_plugin(path);
  };
  app.add_option_function<std::vector<std::string>>("--plugin", load_all,
                                                    "Load custom ops from this shared library")
      ->type_name("FILE")
      ->allow_extra_args(false);
}

}  // namespace

Command Command::subcommand(const std::string& name, const std::string& summary,
                            const std::string& details) {
  // The footer is printed as it is written, since it holds examples.
  CLI::App* command = app_->add_subcommand(name, summary)->footer(details);
  command->get_formatter()->enable_footer_formatting(false);
  add_plugin_option(*command);
  return Command(*command);
}

template <class T>
void Command::option(const std::string& names, const std::string& placeholder, T& target,
                     const std::string& help) {
  CLI::Option* option = app_->add_option(names, target, help)->type_name(placeholder);
  if (target != T{}) option->capture_default_str();
  if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::optional<double>>) {
    option->check(
        [](const std::string& text) { return text.starts_with('-') ? "cannot be negative" : ""; });
  } else if constexpr (!std::is_same_v<T, std::string>) {
    // One value each time, or the option would swallow the model's path.
    if (!option->get_positional()) option->allow_extra_args(false);
  }
}

template void Command::option(const std::string&, const std::string&, std::string&,
                              const std::string&);
template void Command::option(const std::string&, const std::string&, int&, const std::string&);
template void Command::option(const std::string&, const std::string&, double&, const std::string&);
template void Command::option(const std::string&, const std::string&, std::optional<double>&,
                              const std::string&);
template void Command::option(const std::string&, const std::string&, std::vector<std::string>&,
                              const std::string&);

void Command::required(const std::string& names, std::string& target, const std::string& help) {
  app_->add_option(names, target, help)->type_name("FILE")->required();
}

void Command::flag(const std::string& names, bool& target, const std::string& help) {
  app_->add_flag_callback(names, [&target, given = !target] { target = given; }, help);
}

void Command::action(std::function<void()> run) {
  app_->callback(std::move(run));
}

void add_disable_option(Command& command, std::vector<std::string>& patterns) {
  command.option("--disable", "PATTERN", patterns, "Leave out the rewrite of this name");
}

void add_session_options(Command& command, SessionOptions& options) {
  command.option("--device", "NAME", options.device, "Where to run: cpu or cuda");
  command.option("--threads", "N", options.threads, "How many threads; by default, every core");
  command.option("--precision", "NAME", options.precision, "The precision of the fast kernels");
  add_disable_option(command, options.disabled_patterns);
}

void add_reference_flag(Command& command, SessionOptions& options) {
  command.flag("--no-optimize", options.optimize,
               "Run the graph as it is written, on the reference kernels");
}

namespace {

int run(int argc, char** argv) {
  CLI::App app("Run, inspect and train ONNX models.", "plait");
  app.set_version_flag("--version", fmt::format("plait {}", version()));
  app.require_subcommand(0, 1);
  add_plugin_option(app);
  Command plait(app);
  add_run_command(plait);
  add_train_command(plait);
  add_inspect_command(plait);
  add_bench_command(plait);
  add_check_command(plait);
  add_optimize_command(plait);
  add_demo_command(plait);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return 2;
  }
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace plait::cli

int main(int argc, char** argv) {
  try {
    return plait::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "plait: %s\n", error.what());
    return 1;
  }
}
