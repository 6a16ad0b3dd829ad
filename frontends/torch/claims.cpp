#include "frontends/torch/claims.h"

#include <algorithm>
#include <cstring>

#include "base/lists.h"
#include "check/values/coverage.h"

namespace shardcheck::torch {
namespace {

// The payload's arrays, which the header refers to by number, from 1.
class Arrays {
 public:
  explicit Arrays(const Message& message) {
    std::string_view rest = message.payload;
    for (const Fields& array : message.fields().objects("arrays")) {
      const DType dtype = parse_name<DType>(array.text("dtype")).value_or(DType::kFp64);
      all_.emplace_back(dtype, rest.substr(0, array.integer("size") * size_of(dtype)));
      rest.remove_prefix(all_.back().second.size());
    }
  }

  template <class List>
  List get(std::int64_t number) const {
    if (number == 0) return {};
    const auto [dtype, bytes] = all_.at(number - 1);
    List list(bytes.size() / size_of(dtype));
    with_element_type(dtype, [&list, data = bytes.data()](auto element) {
      for (std::size_t i = 0; i < list.size(); ++i) {
        std::memcpy(static_cast<void*>(&element), data + i * sizeof element, sizeof element);
        list[i] = static_cast<typename List::value_type>(static_cast<double>(element));
      }
    });
    return list;
  }

 private:
  std::vector<std::pair<DType, std::string_view>> all_;
};

Ranks ranks_in(const Fields& fields) {
  return transformed(fields.integers("ranks"),
                     [](std::int64_t rank) { return GlobalRank{static_cast<int>(rank)}; });
}

ShardedTensor tensor_in(const Fields& fields, const Arrays& arrays) {
  const std::string name = fields.text("name");
  ShardedTensor tensor{{fields.index("at_step"), phase_of(name), name}, fields.integers("shape")};
  std::map<std::int64_t, Shard> known;  // replicas that agree are sent once
  for (const Fields& each : fields.objects("shards")) {
    const auto [entry, is_new] = known.try_emplace(each.integer("values"));
    Shard& shard = entry->second;
    if (is_new) {
      shard.values = arrays.get<Values>(each.integer("values"));
      shard.starts = arrays.get<Shape>(each.integer("indices"));
      if (shard.starts.empty()) shard.starts = {each.integer("start")};
    }
    shard.rank = {each.index("rank")};
    tensor.shards.push_back(shard);
  }
  return tensor;
}

Contributions contributions_in(const Fields& fields, const Arrays& arrays) {
  const std::vector<std::int64_t> replicas = fields.integers("replica_of_rank");
  Contributions terms{.replica_of_rank = {replicas.begin(), replicas.end()}};
  for (const std::int64_t number : fields.integers("terms")) {
    const bool of_replica = std::ssize(terms.of_replica) <= std::ranges::max(replicas);
    (of_replica ? terms.of_replica : terms.of_microbatch).push_back(arrays.get<Values>(number));
  }
  return terms;
}

Lead lead_in(const Fields& fields) {
  return {parse_name<Lead::Kind>(fields.text("kind")).value_or(Lead::Kind::kRerun),
          fields.text("subject"), fields.text("site"), ranks_in(fields), fields.real("number")};
}

}  // namespace

Json check_claim(const Message& message, ValueChecker& checker) {
  const Fields fields = message.fields();
  const Arrays arrays(message);
  const ShardedTensor tensor = tensor_in(fields, arrays);
  std::optional<double> share;
  if (!fields.flag("same_shape") || find_gap(tensor, fields.integers("expected_shape"))) {
    share = std::nullopt;
  } else if (fields.integer("expected") == 0) {
    if (assemble(tensor).spread == 0) share = 0;
  } else {
    const auto values = arrays.get<Values>(fields.integer("expected"));
    share = checker.try_check(tensor, {.values = values, .tolerance = fields.real("tolerance")},
                              fields.flag("counts"));
  }
  return {{"holds", share.has_value()}, {"share", share.value_or(0)}};
}

void report_claim(const Message& message, ValueChecker& checker) {
  const Fields fields = message.fields();
  const Arrays arrays(message);
  const ShardedTensor tensor = tensor_in(fields, arrays);
  const std::string site = fields.text("site");
  if (!fields.flag("same_shape")) {
    return checker.report(tensor, site, CoverageGap{CoverageGap::kShapesDiffer});
  }
  if (!checker.check_coverage(tensor, fields.integers("expected_shape"), site)) return;
  if (fields.integer("expected") == 0) {
    const auto due = parse_name<Sameness>(fields.text("sameness"));
    checker.check_replicas(tensor, due.value_or(Sameness::kStart), site);
    return;
  }
  const auto values = arrays.get<Values>(fields.integer("expected"));
  const auto previous = arrays.get<Values>(fields.integer("previous"));
  // A reduced value may be wrong through any rank's fault; an update is its holder's own work.
  checker.check(tensor, {.values = values,
                         .tolerance = fields.real("tolerance"),
                         .site = site,
                         .blame = fields.flag("is_local") ? Blame::kHolder : Blame::kGroup,
                         .previous = previous.size() == values.size() ? &previous : nullptr,
                         .contributions = [&] { return contributions_in(fields, arrays); },
                         .leads = transformed(fields.objects("leads"), lead_in)});
}

void report_fault(const Fields& fields, ValueChecker& checker) {
  const std::string fault = fields.text("fault");
  ShardedTensor tensor{{fields.index("at_step"), Phase::kOther, fault}};
  Finding finding{.kind = FindingKind::kDivergence,
                  .culprits = ranks_in(fields),
                  .evidence = ValueEvidence{Redrawn{}}};
  if (fault == "samples") {
    finding = {.kind = FindingKind::kCoverage,
               .suspects = ranks_in(fields),
               .evidence = ValueEvidence{SharedSamples{fields.integer("count")}}};
  } else if (fault == "not_finite") {
    tensor.key.name = fields.text("name");
    finding = {.kind = FindingKind::kDivergence,
               .suspects = ranks_in(fields),
               .evidence = ValueEvidence{NotFinite{}}};
  }
  checker.report(tensor, fields.text("site"), std::move(finding));
}

}  // namespace shardcheck::torch
