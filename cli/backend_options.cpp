#include "cli/backend_options.h"

#include <fmt/core.h>

#include "base/errors.h"

namespace shardcheck::cli {

Option BackendArguments::names_option() {
  return {"--backend", &names_, "NAME[,NAME]",
          "sim (default), mpi or nccl; several are also compared with each other"};
}

Option BackendArguments::timeout_option() {
  constexpr int kDay = 24 * 60 * 60;
  return {"--timeout",
          &options_.timeout_seconds,
          "SECONDS",
          fmt::format("Diagnose a real backend after this long without progress (default: {})",
                      options_.timeout_seconds),
          false,
          1,
          kDay};
}

Option BackendArguments::rendezvous_option() {
  return {"--rendezvous", &options_.rendezvous, "HOST:PORT",
          "Where rank 0 listens, in a job that spans machines"};
}

BackendOptions BackendArguments::parse() const {
  const Words known{"sim", "mpi", "nccl"};
  BackendOptions options = options_;
  options.names.clear();
  for (std::size_t start = 0; start <= names_.size();) {
    const std::string name = names_.substr(start, names_.find(',', start) - start);
    if (!contains(known, name)) {
      throw InputError(
          fmt::format("--backend: unknown value {}; {}", in_quotes(name), suggestion(name, known)));
    }
    if (contains(options.names, name)) {
      throw InputError(fmt::format("--backend: {} is named twice", name));
    }
    options.names.push_back(name);
    start += name.size() + 1;
  }
  return options;
}

std::string BackendArguments::as_typed() const {
  if (is_default()) return "";
  const bool usual_timeout = options_.timeout_seconds == BackendOptions().timeout_seconds;
  return " --backend " + names_ +
         (usual_timeout ? "" : fmt::format(" --timeout {}", options_.timeout_seconds));
}

std::string BackendArguments::heading(const Result& result, const Console& console) const {
  return is_default() ? "" : console.styled(Style::kBold, "[" + result.backend + "]") + " ";
}

std::string BackendArguments::suffix(const Result& result) const {
  return is_default() ? "" : " on " + result.backend;
}

}  // namespace shardcheck::cli
