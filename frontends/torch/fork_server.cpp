#include "frontends/torch/fork_server.h"

#include <fmt/core.h>

#include "base/errors.h"

namespace shardcheck::torch {
namespace {

constexpr real::Seconds kImportLimit{600};
constexpr real::Seconds kRemoteLimit{20};
constexpr int kMostReruns = 6;  // two lists of arguments, each with three kinds of batches

// Real processes share a seed too, if the user has fixed it.
bool hash_seed_is_fixed() {
  const char* given = std::getenv(kHashSeedVariable);
  return given != nullptr && parse_number<std::uint32_t>(given);
}

}  // namespace

ForkServer::ForkServer(const ScriptOptions& options, const ExtraLaunch& extra)
    : channels_(options.world_size + kMostReruns), options_(options) {
  allow_many_files();
  // The logic pass needs the most memory, and the first launch has tried the seeds.
  const bool needs_one = hash_seed_is_fixed() || !extra.scratch.empty() || options.forked_by >= 0;
  const int count = needs_one ? 1 : std::min(options.hash_seeds, options.world_size);
  for (int index = 0; index < count; ++index) {
    Assignment own{.hash_seed = hash_seed_is_fixed() ? 0 : index + 1};
    for (int number = 0; number < std::ssize(channels_); ++number) {
      if (index != (number < options.world_size ? number % count : 0)) continue;
      channels_[number].emplace(open_pair(own.sockets), real::Backlog::kQueue);
      if (number < options.world_size) own.ranks.push_back(number);
    }
    const bool shares_pytorch = options.backend == Backend::kSim && options.forked_by < 0;
    if (options.oracle && shares_pytorch && index == 0 && extra.scratch.empty()) {
      std::vector<real::Descriptor> far_end;
      forker_ = open_pair(far_end);
      own.forker = std::move(far_end.front());
    }
    interpreters_.emplace_back(options, extra, own);
  }
  if (extra.scratch.empty()) await_imports();
}

ForkServer::ForkServer(const ScriptOptions& options, Followers& followers)
    : channels_(options.world_size), options_(options) {
  {
    Assignment own{.ranks = {0}};
    channels_.front().emplace(open_pair(own.sockets), real::Backlog::kQueue);
    interpreters_.emplace_back(options, ExtraLaunch{}, own);
  }
  for (int rank = 1; rank < options.world_size; ++rank) {
    channels_[rank] = followers.take_calls(rank);
    interpreters_.emplace_back(rank, followers.take_control(rank));
  }
  await_imports();
}

void ForkServer::await_imports() {
  if (std::exchange(has_imported_, true)) return;
  for (Interpreter& interpreter : interpreters_) {
    const std::string whose =
        interpreter.remote_rank ? fmt::format("rank {}: ", *interpreter.remote_rank) : "";
    std::optional<real::Message> answer = interpreter.control->receive(kImportLimit);
    if (!answer) {
      throw CannotRun(fmt::format(
          "{}{} did not start the ranks; if it could not import shardcheck, set {} to the python "
          "folder",
          whose, options_.python, kPackageVariable));
    }
    const Message ready = decode(std::move(*answer));
    const std::string error = ready.fields().text("error");
    if (ready.fields().flag("bad_input")) throw InputError(whose + error);
    if (!error.empty()) throw CannotRun(whose + error);
    const Backend backend = parse_name<Backend>(ready.fields().text("backend")).value();
    if (&interpreter == &interpreters_.front()) {
      backend_ = backend;
      notes_ = ready.fields().texts("notes");
      scratch_ = ready.fields().text("scratch");
    } else if (backend != backend_) {
      throw CannotRun(fmt::format("{}it would use {}, and rank 0 {}; give every rank one --backend",
                                  whose, name_of(backend), name_of(backend_)));
    }
  }
}

std::vector<Channel*> ForkServer::launch(const Json& rerun) {
  await_imports();
  const Words errors =
      ask("launch", {{"rerun", rerun}, {"scratch", scratch_}}).fields().texts("errors");
  if (!errors.empty()) throw CannotRun(errors.front());
  std::vector<Channel*> ranks(rerun.is_null() ? options_.world_size : 1);
  for (Channel*& channel : ranks) channel = &channels_.at(launched_++).value();
  return ranks;
}

bool ForkServer::keep_only_judge() {
  while (interpreters_.size() > 1) interpreters_.pop_back();
  return !ask("keep_judge").fields().integers("alive").empty();
}

void ForkServer::start_widened(const Words& types) {
  if (widened_) return;
  ScriptOptions options = options_.on_simulator();
  if (forker_) options.forked_by = forker_->number();
  widened_ = std::make_unique<ForkServer>(options, ExtraLaunch{types, scratch_});
  widened_types_ = types;
}

std::unique_ptr<ForkServer> ForkServer::take_widened(const Words& types) {
  if (types != widened_types_) widened_.reset();
  start_widened(types);
  return std::move(widened_);
}

Message ForkServer::ask(const std::string& request, Json fields) {
  fields["kind"] = request;
  for (Interpreter& interpreter : interpreters_) send(*interpreter.control, {fields});
  Message joined;
  const auto deadline = real::Clock::now() + kRemoteLimit;
  for (Interpreter& interpreter : interpreters_) {
    std::optional<real::Message> framed;
    if (!interpreter.is_lost) {
      const auto left = std::max<real::Seconds>(deadline - real::Clock::now(), real::Seconds(0.01));
      framed = interpreter.control->receive(interpreter.remote_rank ? left : kImportLimit);
    }
    if (!framed && !interpreter.remote_rank) {
      throw CannotRun("the Python process that runs the ranks has died");
    }
    if (!framed) {
      interpreter.is_lost = true;
      joined.header["exits"].push_back({{"rank", *interpreter.remote_rank},
                                        {"failure", "its process vanished, or its machine did"}});
      continue;
    }
    const Message answer = decode(std::move(*framed));
    for (const auto& [key, list] : answer.header.items()) {
      for (const Json& entry : list) joined.header[key].push_back(entry);
    }
  }
  return joined;
}

}  // namespace shardcheck::torch
