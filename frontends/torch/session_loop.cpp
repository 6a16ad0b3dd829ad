#include "frontends/torch/session_loop.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "base/lists.h"
#include "frontends/torch/interrupt.h"

namespace shardcheck::torch {

Session::Session(const SessionPlan& plan)
    : server_(plan.server),
      patience_(plan.timeout_seconds),
      channels_(server_.launch(plan.rerun)),
      ranks_(channels_.size()),
      router_(static_cast<int>(channels_.size()), incidents_, server_.backend() != Backend::kSim),
      spawn_(plan.spawn) {}

SessionOutcome Session::run(const std::stop_token& stop) && {
  Clock::time_point last_tick = Clock::now();
  while (!decided_ && !stop.stop_requested()) {
    read_messages();
    if (is_time_to_look_around(last_tick)) {
      look_around();
      last_tick = Clock::now();
    }
    if (decided_) break;
    if (is_over_ && is_stuck() && end_waits()) continue;
    if (is_stuck() && stands_still()) {
      if (!is_over_) outcome_.findings = final_findings();
      decided_ = true;
    } else if (InterruptWatch::has_arrived() || is_out_of_patience()) {
      outcome_.findings = proven_so_far();
      outcome_.timed_out = decided_ = true;
      for (GlobalRank rank; rank.value < std::ssize(ranks_); ++rank.value) {
        if (!has_stopped(ranks_[rank.value])) outcome_.busy.push_back(rank);
      }
    }
  }
  outcome_.histories = final_histories();
  outcome_.calls = router_.calls_matched();
  return std::move(outcome_);
}

void Session::read_messages() {
  for (const std::size_t rank : real::await_channels(channels_, kTick))
    receive(static_cast<int>(rank));
}

void Session::receive(int rank) {
  while (channels_[rank]->fill()) continue;
  while (std::optional<real::Message> message = channels_[rank]->take()) {
    if (ranks_[rank].ended_at == nullptr) handle({rank}, decode(std::move(*message)));
    wake_ranks();
  }
}

void Session::handle(GlobalRank rank, Message message) {
  RankState& state = ranks_[rank.value];
  const Fields fields = message.fields();
  const std::string kind = fields.text("kind");
  // A report that crossed an answer on its way is out of date.
  state.idle = kind == "idle" && fields.integer("answers") == state.answers;
  if (kind == "idle") return;
  if (kind == "stack") return state.stacks.push_back(&*stacks_.insert(read_stack(fields)).first);
  if (kind == "note") return outcome_.notes.push_back(fields.text("text"));
  if (kind == "widen") return server_.start_widened(fields.texts("types"));

  const Origin origin{rank, fields.index("step"), fields.index("batch"), fields.index("thread"),
                      stack_of(rank, fields.index("stack"))};
  if (kind == "connect") append(unblocked_, connections_.join(rank, fields));
  if (kind == "group" || kind == "store") let_all_start(rank);
  if (kind == "wait" || kind == "store" || kind == "connect" || kind == "turn") {
    return begin_wait(origin, std::move(message));
  }
  if (kind == "cancel") {
    state.waits.remove_if([&](const Wait& wait) {
      if (wait.request.fields().integer("ticket") != fields.integer("ticket")) return false;
      answer(origin, fields, {});
      return true;
    });
    return;
  }
  patience_.note_progress();
  if (kind == "post") return post(origin, std::move(message));
  handle_call(origin, kind, fields);
  patience_.note_progress();  // spawned ranks may have run for long
}

// Rank 0 has shown that it is a rank, and no launcher.
void Session::let_all_start(GlobalRank rank) {
  if (rank.value > 0 || std::exchange(all_may_start_, true)) return;
  append(unblocked_, Group::world(static_cast<int>(ranks_.size())).members());
}

// A rank numbers its stacks from 1.
const Stack* Session::stack_of(GlobalRank rank, int number) const {
  return number > 0 ? ranks_[rank.value].stacks.at(number - 1) : &no_stack_;
}

void Session::handle_call(const Origin& origin, const std::string& kind, const Fields& fields) {
  if (kind == "group") {
    router_.declare_group(origin, fields);
  } else if (kind == "race") {
    router_.add_race(origin, fields);
  } else if (kind == "stream_race") {
    const int freed_at = fields.index("freed_at");
    incidents_.add_stream_race(origin, *stack_of(origin.rank, fields.index("earlier")),
                               freed_at > 0 ? stack_of(origin.rank, freed_at) : nullptr, fields);
  } else if (kind == "unused") {
    incidents_.set_unused(origin.rank, fields.texts("parameters"));
  } else if (kind == "spawn") {
    run_spawned_ranks(origin, fields);
  } else if (kind == "limit") {
    give_up(fields.text("text"));
  } else if (kind == "network_error") {
    cut_off(origin.rank, fields.text("text"));
  } else if (kind == "reject") {
    router_.reject(origin, fields);
  } else if (kind == "end") {
    is_over_ |= fields.flag("is_over");
    std::vector<Finding>& deadlock = ranks_[origin.rank.value].before_expiry;
    if (!fields.flag("store_timed_out") || deadlock.empty()) {
      return end_rank(origin, fields.text("failure"));
    }
    if (!std::exchange(decided_, true)) outcome_.findings = std::move(deadlock);
  } else if (kind == "refuse") {
    throw CannotRun(fields.text("text"));
  }
}

void Session::cut_off(GlobalRank rank, const std::string& error) {
  ranks_[rank.value].is_cut_off = true;
  if (outcome_.network_error.empty()) {
    outcome_.network_error = fmt::format("rank {}: {}", rank.value, error);
  }
  patience_.note_failure();
}

void Session::note_failure() {
  has_failure_ = true;
  patience_.note_failure();
}

void Session::give_up(std::string limit) {
  if (std::exchange(decided_, true)) return;
  outcome_.limit = std::move(limit);
  outcome_.findings = proven_so_far();
}

// The script starts its own ranks, so the other processes of this launch have no part.
void Session::run_spawned_ranks(const Origin& origin, const Fields& request) {
  if (!spawn_) return give_up("it starts ranks of its own");
  for (GlobalRank other; other.value < std::ssize(ranks_); ++other.value) {
    if (other != origin.rank) end_rank({.rank = other, .stack = &no_stack_}, "");
  }
  decided_ = !spawn_(request);
  if (!decided_) answer(origin, request, {});
}

void Session::begin_wait(const Origin& origin, Message request) {
  Wait wait{std::move(request), origin};
  const Fields fields = wait.request.fields();
  if (!fields.flag("polls")) {
    for (const std::int64_t work : fields.integers("works")) {
      router_.mark_awaited(origin.rank, work);
    }
  }
  if (try_to_answer(wait)) return;
  if (fields.flag("polls")) return answer(origin, fields, {});
  wait.since = Clock::now();
  wait.deadline = simulated_seconds_ + fields.real("timeout");
  RankState& state = ranks_[origin.rank.value];
  state.idle = fields.flag("alone");
  state.waits.push_back(std::move(wait));
}

bool Session::try_to_answer(const Wait& wait) {
  const Fields fields = wait.request.fields();
  std::optional<Message> reply;
  const bool blocked = fields.flag("blocks") && store_.missing(fields.texts("keys"));
  if (fields.text("kind") == "store" && !blocked) reply = store_.apply(wait.request);
  if (fields.text("kind") == "turn") {
    if (all_may_start_) reply.emplace();
  } else if (fields.text("kind") == "connect") {
    if (connections_.is_made(fields)) reply.emplace();
  } else {
    for (const std::int64_t work : fields.integers("works")) {
      if (!reply) reply = router_.collect(wait.origin.rank, work);
    }
  }
  if (reply) answer(wait.origin, fields, std::move(*reply));
  return reply.has_value();
}

void Session::answer(const Origin& origin, const Fields& request, Message reply) {
  if (request.integer("ticket") == 0) return;
  RankState& state = ranks_[origin.rank.value];
  reply.header["ticket"] = request.integer("ticket");
  send(*channels_[origin.rank.value], reply);
  ++state.answers;
  state.idle = false;
}

void Session::wake_ranks() {
  std::set<GlobalRank> woken = router_.take_woken();
  for (const GlobalRank rank : std::exchange(unblocked_, {})) woken.insert(rank);
  if (store_.take_changed()) {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) woken.insert({rank});
    patience_.note_progress();
  }
  for (const GlobalRank rank : woken) {
    ranks_[rank.value].waits.remove_if([this](const Wait& wait) { return try_to_answer(wait); });
  }
}

void Session::end_rank(const Origin& origin, const std::string& failure) {
  router_.end(origin, failure);
  let_all_start(origin.rank);
  ranks_[origin.rank.value].ended_at = origin.stack;
  ranks_[origin.rank.value].waits.clear();
  if (!failure.empty()) note_failure();
  patience_.note_progress();
}

// For a process that crashed or called os._exit. Its socket may live on in a child.
void Session::notice_exits() {
  const Message report = server_.ask("exits");
  std::vector<Fields> exits = report.fields().objects("exits");
  std::ranges::stable_sort(exits, {}, [](const Fields& exit) { return exit.flag("aborted"); });
  for (const Fields& exit : exits) {
    const int rank = exit.index("rank");
    receive(rank);
    if (ranks_[rank].ended_at != nullptr || ranks_[rank].is_cut_off) continue;
    if (exit.flag("aborted") && was_aborted_as_victim(ranks_[rank])) {
      cut_off({rank}, exit.text("failure"));
      continue;
    }
    end_rank({.rank = {rank}, .stack = &*stacks_.insert(read_stack(exit)).first},
             exit.text("failure"));
    wake_ranks();
  }
}

// Tells the ranks that wait for one that has gone far enough to stop too.
bool Session::end_waits() {
  bool any = false;
  for (RankState& rank : ranks_) {
    for (const Wait& wait : std::exchange(rank.waits, {})) {
      answer(wait.origin, wait.request.fields(), {Json{{"over", true}}});
      any = true;
    }
  }
  return any;
}

bool Session::is_stuck() const {
  return std::ranges::all_of(ranks_, [this](const RankState& rank) { return has_stopped(rank); });
}

// Running ranks may yet make the awaited calls, so a deadlock is not proven. All else is.
std::vector<Finding> Session::proven_so_far() const {
  return filtered(explain(),
                  [](const Finding& each) { return each.kind != FindingKind::kDeadlock; });
}

std::vector<Finding> Session::explain() const {
  std::vector<Whereabouts> places;
  for (const RankState& rank : ranks_) {
    Whereabouts& place = places.emplace_back(Whereabouts{.ended_at = rank.ended_at});
    std::set<int> threads;
    for (const Wait& wait : rank.waits) {
      const Fields fields = wait.request.fields();
      // A real host may have run ahead of its first wait.
      if (!threads.insert(wait.origin.thread).second && server_.backend() != Backend::kSim)
        continue;
      place.waits.push_back({wait.origin.stack, store_.missing(fields.texts("keys"))});
      if (fields.text("kind") != "connect") continue;
      const GlobalRank own = wait.origin.rank;
      const auto is_pending = [&](std::int64_t work) { return router_.is_pending(own, work); };
      place.waits.back().connecting =
          connections_.describe(fields, router_.group(own, fields.integer("group")),
                                std::ranges::any_of(fields.integers("works"), is_pending));
    }
  }
  return explain_script(router_, incidents_, places);
}

SessionOutcome run_session(ForkServer& server, const Json& rerun, int timeout_seconds,
                           const Spawner& spawn, const std::stop_token& stop) {
  const auto run = server.backend() == Backend::kSim ? run_simulated_session : run_watched_session;
  return run({server, rerun, timeout_seconds, spawn}, stop);
}

}  // namespace shardcheck::torch
