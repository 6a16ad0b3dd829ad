#include "core/record/history_codec.h"

#include <algorithm>

#include "base/wire.h"

namespace shardcheck {
namespace {

void put_label(WireWriter& out, const StoredLabel& label) {
  out.put(label.step, label.site, label.subject, label.microbatch, label.instance);
}

void put_members(WireWriter& out, const Group& group) {
  out.put(std::uint64_t{group.members().size()});
  for (const GlobalRank member : group.members()) out.put(member.value);
}

void put_progress(WireWriter& out, const Event& event) {
  out.put(EventState{event.state}, bool{event.awaited});
}

void put_event(WireWriter& out, const History& history, std::uint32_t index) {
  const Event& event = history.events[index];
  const Signature& made = event.signature;
  out.put(made.count, made.peer.value, made.op, made.dtype, made.reduce_op);
  put_label(out, event.label);
  out.put(event.group, event.thread, bool{event.batched}, bool{event.joins_previous});
  put_progress(out, event);
  const auto pieces = history.uneven_pieces.find(index);
  out.put(pieces != history.uneven_pieces.end());
  if (pieces != history.uneven_pieces.end()) out.put(pieces->second.send, pieces->second.recv);
}

// Calls `put` with the index of each item from `sent` on, and moves `sent` past them.
template <class Put>
void put_new(WireWriter& out, std::size_t size, std::size_t& sent, Put put) {
  out.put(std::uint64_t{size - sent});
  for (; sent < size; ++sent) put(sent);
}

void expect_that(bool holds, const char* complaint) {
  if (!holds) throw WireError(complaint);
}

struct UpdateReader {
  void apply() {
    repeat([&] { history.strings.push_back(in.next<std::string>()); });
    repeat([&] {
      auto name = in.next<std::string>();
      history.groups.emplace_back(std::move(name), members());
    });
    repeat([&] { add_split(); });
    repeat([&] { read_progress(history.events[event_index()]); });
    repeat([&] { add_event(); });
    repeat([&] { history.races.push_back({event_index(), up_to(Access::kWrite), label()}); });
    repeat([&] { history.notes.push_back(in.next<std::string>()); });
    history.ending = up_to(Ending::kFailed);
    in.get(history.failure);
    history.failed_at = label();
    expect_that(in.rest().empty(), "bytes follow its end");
  }

  template <class Read>
  void repeat(Read read) {
    for (std::size_t left = in.count(); left > 0; --left) read();
  }

  template <class Enum>
  Enum up_to(Enum last) {
    const auto value = in.next<Enum>();
    expect_that(value <= last, "it holds an unknown code");
    return value;
  }

  std::uint32_t event_index() {
    const auto index = in.next<std::uint32_t>();
    expect_that(index < history.events.size(), "it names a call that it lacks");
    return index;
  }

  StoredLabel label() {
    StoredLabel read;
    in.get(read.step, read.site, read.subject, read.microbatch, read.instance);
    expect_that(std::max(read.site, read.subject) < history.strings.size(),
                "it names a string that it lacks");
    return read;
  }

  Ranks members() {
    Ranks ranks;
    repeat([&] {
      const int member = in.next<int>();
      expect_that(member >= 0 && member < world_size, "a group reaches outside the world");
      ranks.push_back({member});
    });
    expect_that(!ranks.empty(), "a group is empty");
    return ranks;
  }

  void add_split() {
    const auto name = in.next<std::string>();
    std::vector<Ranks> groups;
    repeat([&] { groups.push_back(members()); });
    history.splits.emplace_back(name, std::move(groups), world_size);
  }

  void read_progress(Event& event) {
    event.state = up_to(EventState::kRejected);
    event.awaited = in.next<bool>();
    if (event.state == EventState::kRejected) return;
    const Group& group = history.groups[event.group];
    const Op op = event.signature.op;
    const bool names_a_rank = has_root(op) || is_transfer(op);
    expect_that(group.rank_of(rank) && (!names_a_rank || group.rank_of(event.signature.peer)),
                "a call was accepted for a rank outside its group");
  }

  void add_event() {
    Event event;
    Signature& made = event.signature;
    in.get(made.count, made.peer.value);
    made.op = up_to(Op::kCreateGroup);
    made.dtype = up_to(DType::kUint8);
    made.reduce_op = up_to(ReduceOp::kProd);
    event.label = label();
    in.get(event.group, event.thread);
    expect_that(event.group < history.groups.size(), "it names a group that it lacks");
    event.batched = in.next<bool>();
    event.joins_previous = in.next<bool>();
    expect_that(!event.joins_previous || !history.events.empty(), "a batch has no start");
    read_progress(event);
    if (in.next<bool>()) add_pieces(history.groups[event.group]);
    history.events.push_back(event);
  }

  void add_pieces(const Group& group) {
    PieceCounts counts;
    in.get(counts.send, counts.recv);
    expect_that(std::ssize(counts.send) == group.size() && std::ssize(counts.recv) == group.size(),
                "the pieces of an all_to_all do not fit its group");
    history.uneven_pieces.emplace(history.events.size(), std::move(counts));
  }

  WireReader in;
  GlobalRank rank;
  int world_size;
  History& history;
};

}  // namespace

std::string HistoryEncoder::update(const History& history) {
  WireWriter out;
  put_new(out, history.strings.size(), strings_, [&](auto i) { out.put(history.strings[i]); });
  put_new(out, history.groups.size(), groups_,
          [&](auto i) { put_members(out.put(history.groups[i].name()), history.groups[i]); });
  put_new(out, history.splits.size(), splits_, [&](auto i) {
    out.put(history.splits[i].name(), std::uint64_t{history.splits[i].groups().size()});
    for (const Group& group : history.splits[i].groups()) put_members(out, group);
  });
  out.put(std::uint64_t{open_.size()});
  for (const std::uint32_t index : open_) put_progress(out.put(index), history.events[index]);
  put_new(out, history.events.size(), events_, [&](auto i) {
    put_event(out, history, i);
    open_.push_back(i);
  });
  std::erase_if(open_, [&](auto i) {
    return history.events[i].state != EventState::kPending && history.events[i].awaited;
  });
  put_new(out, history.races.size(), races_, [&](auto i) {
    put_label(out.put(history.races[i].event, history.races[i].access), history.races[i].where);
  });
  put_new(out, history.notes.size(), notes_, [&](auto i) { out.put(history.notes[i]); });
  put_label(out.put(history.ending, history.failure), history.failed_at);
  return out.bytes();
}

void apply_history_update(std::string_view update, GlobalRank rank, int world_size,
                          History& history) {
  UpdateReader{WireReader(update), rank, world_size, history}.apply();
}

}  // namespace shardcheck
