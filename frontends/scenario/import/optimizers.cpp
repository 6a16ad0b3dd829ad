#include "frontends/scenario/import/optimizers.h"

#include <fmt/core.h>

#include <array>

#include "base/errors.h"
#include "frontends/scenario/read/node.h"

namespace shardcheck::importing {
namespace {

struct OptimizerFamily {
  OptimizerKind kind;
  std::string_view names;
  std::string_view lookalikes;  // these differ in more than their kernels
};

constexpr auto kFamilies = std::to_array<OptimizerFamily>({
    {OptimizerKind::kAdamW, "adam adamw fusedadam cpuadam hybridadam deepspeedcpuadam",
     "onebitadam zerooneadam muadam muadamw"},
    {OptimizerKind::kLamb, "lamb fusedlamb distributedlamb", "onebitlamb"},
    {OptimizerKind::kSgd, "sgd fusedsgd", "musgd"},
    {OptimizerKind::kAdafactor, "adafactor distributedadafactor", ""},
    {OptimizerKind::kCame, "came distributedcame", ""},
    {OptimizerKind::kMuon, "muon distmuon", ""},
});

OptimizerKind find_optimizer(Draft& draft, std::string_view name) {
  std::string plain(name);
  std::erase(plain, '_');
  for (const OptimizerFamily& family : kFamilies) {
    if (contains(split(family.names, " "), plain)) return family.kind;
    if (!contains(split(family.lookalikes, " "), plain)) continue;
    draft.cannot_model(fmt::format("the optimizer {}: {} stands in", name, name_of(family.kind)));
    return family.kind;
  }
  throw InputError(fmt::format(
      "shardcheck cannot model the optimizer {}; add --set optimizer.kind=KIND, one of {}",
      in_quotes(name), join(all_names<OptimizerKind>())));
}

}  // namespace

OptimizerKind put_optimizer_kind(Draft& draft, std::string_view name) {
  const Json given = draft.read("", types::choice(all_names<OptimizerKind>()), "optimizer.kind");
  if (given.is_null() && name.empty()) {
    draft.assume("AdamW, as the config names no optimizer; --set optimizer.kind=KIND changes it");
  }
  const OptimizerKind kind = given.is_null() ? find_optimizer(draft, name.empty() ? "adamw" : name)
                                             : Node(&given, "").as<OptimizerKind>();
  draft.put("optimizer.kind", name_of(kind));
  return kind;
}

void copy_optimizer_options(Draft& draft, OptimizerKind kind, const Words& prefixes) {
  const auto copy = [&](const std::string& option, const Type& type) {
    draft.copy(join(prefixes, option + " ") + option, "optimizer." + option, type);
  };
  copy("lr", types::number(0));
  copy("weight_decay", types::number(0));
  if (kind == OptimizerKind::kAdamW || kind == OptimizerKind::kLamb) {
    copy("betas", types::list(types::fraction(), 2, 2));
    copy("eps", types::number(0));
    copy(kind == OptimizerKind::kLamb ? "bias_correction" : "amsgrad", types::flag());
  } else if (kind == OptimizerKind::kSgd || kind == OptimizerKind::kMuon) {
    copy("momentum", types::number(0));
    copy("nesterov", types::flag());
  }
}

void copy_adam_options(Draft& draft, std::string_view prefix, double beta2) {
  const auto key = [prefix](std::string_view name) { return fmt::format("{}{}", prefix, name); };
  draft.put("optimizer.betas",
            {draft.number(key("beta1"), 0.9), draft.number(key("beta2"), beta2)});
  draft.copy(key("eps"), "optimizer.eps", types::number(0));
}

}  // namespace shardcheck::importing
