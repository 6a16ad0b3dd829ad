// The options that choose where ranks run.
#pragma once

#include <fmt/core.h>

#include "base/errors.h"
#include "cli/command.h"
#include "frontends/scenario/run/backend_set.h"

namespace shardcheck::cli {

// The names in the value of --backend. Throws InputError.
inline Words parse_backends(const std::string& names, const Words& known) {
  Words chosen;
  for (std::size_t start = 0; start <= names.size();) {
    const std::string name = names.substr(start, names.find(',', start) - start);
    if (!contains(known, name)) {
      throw InputError(
          fmt::format("--backend: unknown value {}; {}", in_quotes(name), suggestion(name, known)));
    }
    if (contains(chosen, name)) throw InputError(fmt::format("--backend: {} is named twice", name));
    chosen.push_back(name);
    start += name.size() + 1;
  }
  return chosen;
}

inline Option rendezvous_option(std::string& address) {
  return {"--rendezvous", &address, "HOST:PORT",
          "Where rank 0 listens, in a job that spans machines"};
}

class BackendArguments {
 public:
  Option names_option() {
    return {"--backend", &names_, "NAME[,NAME]",
            "sim (default), mpi or nccl; several are also compared with each other"};
  }
  Option timeout_option() {
    constexpr int kDay = 24 * 60 * 60;
    const std::string help =
        fmt::format("Diagnose a real backend after this long without progress (default: {})",
                    options_.timeout_seconds);
    return {"--timeout", &options_.timeout_seconds, "SECONDS", help, false, 1, kDay};
  }
  Option rendezvous_option() { return cli::rendezvous_option(options_.rendezvous); }

  // Throws InputError.
  BackendOptions parse() const {
    BackendOptions options = options_;
    options.names = parse_backends(names_, {"sim", "mpi", "nccl"});
    return options;
  }

  // What a command needs to run in the same way again, with a leading space.
  std::string as_typed() const {
    if (is_default()) return "";
    const bool usual_timeout = options_.timeout_seconds == BackendOptions().timeout_seconds;
    return " --backend " + names_ +
           (usual_timeout ? "" : fmt::format(" --timeout {}", options_.timeout_seconds));
  }

  // Both say whose result this is, and are empty if only the simulator runs.
  std::string heading(const Result& result, const Console& console) const {
    return is_default() ? "" : console.styled(Style::kBold, "[" + result.backend + "]") + " ";
  }
  std::string suffix(const Result& result) const {
    return is_default() ? "" : " on " + result.backend;
  }

 private:
  bool is_default() const { return names_ == "sim"; }

  std::string names_ = "sim";
  BackendOptions options_;
};

}  // namespace shardcheck::cli
