#include "frontends/torch/script_oracle.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "check/values/coverage.h"

namespace shardcheck::torch {
namespace {

constexpr int kDeclared = -1;  // the instance of a tensor given to shardcheck.shard

TensorKey key_in(const Fields& fields) {
  const std::string name = fields.text("name");
  return {fields.index("at_step"), phase_of(name), name, fields.index("instance")};
}

// Tensor `index` of a payload in which each has `size` elements.
Values values_in(std::string_view payload, std::size_t size, std::size_t index = 0) {
  const std::string_view bytes =
      payload.substr(index * size * sizeof(double), size * sizeof(double));
  Values values(size);
  if (!bytes.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// They follow the gradient: one for each replica, then one for each microbatch.
Contributions contributions_in(const Message& message, std::size_t size) {
  const std::vector<std::int64_t> replicas = message.fields().integers("replica_of_rank");
  Contributions terms{.replica_of_rank = {replicas.begin(), replicas.end()}};
  for (std::size_t index = 1; index * size * sizeof(double) < message.payload.size(); ++index) {
    const bool of_replica = std::ssize(terms.of_replica) <= std::ranges::max(replicas);
    (of_replica ? terms.of_replica : terms.of_microbatch)
        .push_back(values_in(message.payload, size, index));
  }
  return terms;
}

}  // namespace

std::optional<Message> ScriptOracle::handle(const Origin& origin, const Message& message) {
  const std::string kind = message.fields().text("kind");
  if (kind == "compare") return compare(origin, message);
  if (kind == "records") return records();
  if (kind == "shard") keep_shard(origin.rank, message);
  if (kind == "record") records_[origin.rank] = message.payload;
  if (kind == "doubt") doubt_ = message.fields().text("text");
  return std::nullopt;
}

void ScriptOracle::keep_shard(GlobalRank rank, const Message& message) {
  const Fields fields = message.fields();
  const ShardedTensor described{key_in(fields), fields.integers("shape")};
  Held& held = held_.try_emplace(described.key, Held{described}).first->second;
  held.same_shape &= held.tensor.shape == described.shape;
  if (message.payload.empty()) return;
  std::vector<Shard>& shards = held.tensor.shards;
  shards.insert(std::ranges::upper_bound(shards, rank, {}, &Shard::rank),
                {.rank = rank,
                 .values = values_in(message.payload, message.payload.size() / sizeof(double)),
                 .starts = fields.integers("starts")});
}

// The answer holds the ranks' own values, so that the next phase starts from the same inputs.
Message ScriptOracle::compare(const Origin& origin, const Message& message) {
  const Fields fields = message.fields();
  const Shape shape = fields.integers("shape");
  const TensorKey key = key_in(fields);
  Held& held = held_.try_emplace(key, Held{{key, shape}}).first->second;
  ShardedTensor& tensor = held.tensor;
  tensor.key.step = fields.index("shown_step");
  if (fields.flag("clipped")) {
    tensor.key = {key.step, Phase::kClipped, "clipped" + key.name.substr(key.name.find('.'))};
  }
  const bool covered = held.same_shape && !find_gap(tensor, shape);
  // Taking a gradient apart is dear, so the single process is asked only for one that is wrong.
  if (covered && fields.flag("may_pause") && tensor.key.phase == Phase::kGradient &&
      !agrees(tensor, values_in(message.payload, tensor.size()), fields.real("tolerance"))) {
    return {{{"departs", true}, {"paused", true}}};
  }

  Message answer;
  replicas_agree_ &= covered;
  if (element_count(shape) > 0 && (covered || fields.flag("required"))) {
    std::optional<Assembled> run = check(held, message, origin.stack->site);
    answer.header["departs"] = !run;
    if (run) {
      answer.payload.assign(reinterpret_cast<const char*>(run->values.data()),
                            run->values.size() * sizeof(double));
      latest_.keep(tensor.key, std::move(run->values));
    }
  }
  held_.erase(key);
  return answer;
}

std::optional<Assembled> ScriptOracle::check(const Held& held, const Message& message,
                                             std::string_view site) {
  const Fields fields = message.fields();
  const ShardedTensor& tensor = held.tensor;
  if (!held.same_shape) checker_.report(tensor, site, CoverageGap{CoverageGap::kShapesDiffer});
  if (!held.same_shape || !checker_.check_coverage(tensor, fields.integers("shape"), site))
    return {};
  // Starting weights are taken from the ranks, so they only have to agree with each other.
  if (fields.flag("adopts")) {
    if (!checker_.check_replicas(tensor, Sameness::kStart, site)) return {};
    return assemble(tensor);
  }

  const Values values = values_in(message.payload, tensor.size());
  summarise(tensor, values);
  // A reduced value may be wrong through any rank's fault; an update is its holder's own work.
  const bool is_local = fields.flag("is_local");
  std::optional<Assembled> run = checker_.check(
      tensor, {.values = values,
               .tolerance = fields.real("tolerance"),
               .site = site,
               .blame = is_local ? Blame::kHolder : Blame::kGroup,
               .previous = latest_.before(tensor),
               .contributions = [&] { return contributions_in(message, values.size()); }});
  if (!run || run->spread == 0) return run;
  // A script may sum in another order on each rank, so replicas need agree only while inputs do.
  if (is_local && replicas_agree_ && !checker_.check_replicas(tensor, Sameness::kSameInputs, site))
    return {};
  replicas_agree_ = false;
  return run;
}

void ScriptOracle::summarise(const ShardedTensor& tensor, const Values& expected) {
  const int step = tensor.key.step;
  if (step == 0) return;
  steps_[step].step = step;
  const ValuePair first{expected.front(), tensor.shards.front().values.front()};
  if (tensor.key.name == "grad_norm") steps_[step].grad_norm = first;
  if (tensor.key.name == "loss") steps_[step].loss = first;
}

Message ScriptOracle::records() const {
  Message answer{{{"sizes", Json::array()}}};
  for (const auto& [rank, record] : records_) {
    answer.header["sizes"].push_back(record.size());
    answer.payload += record;
  }
  return answer;
}

void ScriptOracle::conclude(Result& result) const {
  for (const auto& [step, summary] : steps_) result.steps.push_back(summary);
  PassSummary& pass = result.passes.front();
  pass.tensors = checker_.tally().tensors;
  pass.worst_error = checker_.tally().worst_error;
  pass.errors = checker_.tally().errors;
  const auto left_over =
      std::ranges::find(held_, kDeclared, [](const auto& entry) { return entry.first.instance; });
  if (!doubt_.empty()) {
    result.add_gap(doubt_);
  } else if (checker_.finding()) {
    result.findings.emplace_back(*checker_.finding()).pass = "oracle";
  } else if (pass.tensors == 0) {
    result.add_gap(
        "nothing could be compared: the oracle follows torch.optim optimizers that step the "
        "parameters of a module; declare other tensors with shardcheck.shard");
  } else if (left_over != held_.end()) {
    result.add_gap(
        fmt::format("{} of step {} was not compared: the single process never produced it",
                    left_over->first.name, left_over->first.step));
  }
}

}  // namespace shardcheck::torch
