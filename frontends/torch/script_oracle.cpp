#include "frontends/torch/script_oracle.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <mutex>

#include "base/errors.h"
#include "check/text/wording.h"
#include "frontends/torch/claims.h"
#include "frontends/torch/session.h"

namespace shardcheck::torch {
namespace {

constexpr real::Seconds kLookAround{1};

std::string failure_of(const SessionOutcome& outcome) {
  if (!outcome.findings.empty()) return word(outcome.findings.front()).message;
  return outcome.timed_out ? "it timed out" : outcome.limit;
}

ValuePair pair_in(const Json& step, const char* key) {
  const Json* pair = find_member(step, key);
  if (pair == nullptr || pair->empty()) return {};
  return {Fields(*pair).real("oracle"), Fields(*pair).real("actual")};
}

StepSummary step_in(const Json& step) {
  const Fields fields(step);
  const double scale = fields.real("loss_scale");
  return {fields.index("step"), pair_in(step, "loss"), pair_in(step, "grad_norm"),
          scale > 0 ? std::optional(scale) : std::nullopt, fields.flag("skipped")};
}

// A launch as one process. It has the fork server to itself until it is finished or destroyed.
class Rerun {
 public:
  Rerun(ForkServer& server, Json request, int timeout_seconds)
      : outcome_(std::async(std::launch::async, [&server, request = std::move(request),
                                                 timeout_seconds, stop = stop_.get_token()] {
          SessionOutcome outcome = run_session(server, request, timeout_seconds, {}, stop);
          server.keep_only_judge();
          return outcome;
        })) {}
  ~Rerun() { stop_.request_stop(); }

  SessionOutcome finish() { return outcome_.get(); }

 private:
  std::stop_source stop_;
  std::future<SessionOutcome> outcome_;
};

class ScriptOracle {
 public:
  explicit ScriptOracle(const ScriptOptions& options)
      : options_(options.on_simulator()), checker_({options.world_size}) {}

  // Returns the judge's verdict, or null if it ended without one.
  Json serve(ForkServer& server) {
    if (!server.keep_only_judge()) return {};
    return converse(server, {{"kind", "judge"}}, "verdict");
  }

  void conclude(const Json& verdict, Result& result) const {
    if (verdict.is_null()) {
      return result.add_gap("the comparison ended early; it may have run out of memory");
    }
    const Fields fields(verdict);
    for (const Fields& pass : fields.objects("passes")) {
      if (pass.text("name") != result.passes.front().name) {
        result.passes.push_back({.name = pass.text("name"), .calls = logic_calls_});
      }
      PassSummary& summary = result.passes.back();
      for (const Fields& row : pass.objects("phases")) {
        summary.phases.push_back({row.text("phase"), row.text("reference"), row.integer("tensors"),
                                  row.real("worst_error")});
        summary.tensors += row.integer("tensors");
        summary.worst_error = std::max(summary.worst_error, row.real("worst_error"));
      }
    }
    result.passes.front().errors = checker_.tally().errors;
    for (const Json& step : verdict.at("steps")) result.steps.push_back(step_in(step));
    for (const std::string& note : fields.texts("notes")) result.notes.push_back(note);
    if (checker_.finding()) {
      result.findings.emplace_back(*checker_.finding()).pass = "oracle";
      return;
    }
    for (const Fields& row : fields.objects("unchecked")) {
      result.unchecked.push_back({row.text("phase"), row.text("reason")});
    }
    for (const std::string& gap : fields.texts("gaps")) result.add_gap(gap);
  }

 private:
  // Answers the judge until it sends a message of the kind `last`, which is returned.
  Json converse(ForkServer& server, const Json& first, std::string_view last) {
    Channel& channel = server.judge();
    send(channel, {first});
    std::optional<Rerun> rerun;
    while (true) {
      std::optional<real::Message> framed = channel.receive(kLookAround);
      if (!framed) {
        if (channel.ended() || (!rerun && !server.keep_only_judge())) return {};
        continue;
      }
      const Message message = decode(std::move(*framed));
      const std::string kind = message.fields().text("kind");
      if (kind == last) return message.header;
      send(channel, {answer(server, kind, message, rerun)});
    }
  }

  Json answer(ForkServer& server, const std::string& kind, const Message& message,
              std::optional<Rerun>& rerun) {
    {
      const std::lock_guard lock(checking_);
      if (kind == "check") return check_claim(message, checker_);
      if (kind == "report") report_claim(message, checker_);
      if (kind == "fault") report_fault(message.fields(), checker_);
    }
    if (kind == "logic") {
      awaits_logic_ = &server;
      Json reply = logic_pass(server.take_widened(message.fields().texts("widened")));
      awaits_logic_ = nullptr;
      if (meanwhile_.valid()) meanwhile_.get();
      return reply;
    }
    if (!kind.ends_with("rerun")) return Json::object();
    if (server.backend() != Backend::kSim && !for_reruns_) {
      for_reruns_.emplace(options_, ExtraLaunch{.scratch = server.scratch()});
    }
    ForkServer& simulated = server.backend() == Backend::kSim ? server : *for_reruns_;
    if (!rerun) rerun.emplace(simulated, message.header.at("request"), options_.timeout_seconds);
    if (kind == "begin_rerun") return Json::object();
    // The rerun takes longer than the replay, so the first judge has its turn now.
    if (ForkServer* first = std::exchange(awaits_logic_, nullptr)) {
      meanwhile_ = std::async(std::launch::async, [this, first] {
        converse(*first, {{"meanwhile", true}}, "await_logic");
      });
    }
    const SessionOutcome single = rerun->finish();
    rerun.reset();
    return {{"failure", failure_of(single)}};
  }

  Json logic_pass(const std::unique_ptr<ForkServer> server) {
    try {
      const SessionOutcome ranks = run_session(*server, {}, options_.timeout_seconds);
      if (const std::string failure = failure_of(ranks); !failure.empty()) {
        return {{"failure", failure}};
      }
      logic_calls_ = ranks.calls;
      Json verdict = serve(*server);
      if (verdict.is_null()) return {{"failure", "it may have run out of memory"}};
      for (const char* key : {"kind", "arrays"}) verdict.erase(key);
      return {{"verdict", std::move(verdict)}};
    } catch (const InputError& error) {
      return {{"failure", error.what()}};
    }
  }

  ScriptOptions options_;                 // of the further launches
  std::optional<ForkServer> for_reruns_;  // beside a real backend
  ForkServer* awaits_logic_ = nullptr;    // whose judge has yet to compare its own pass
  ValueChecker checker_;
  std::mutex checking_;
  std::int64_t logic_calls_ = 0;
  std::future<void> meanwhile_;  // of the first judge, beside the rerun
};

}  // namespace

void compare_values(ForkServer& server, const ScriptOptions& options, Result& result) {
  ScriptOracle oracle(options);
  oracle.conclude(oracle.serve(server), result);
}

}  // namespace shardcheck::torch
