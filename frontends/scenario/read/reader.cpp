#include "frontends/scenario/read/reader.h"

#include <fmt/core.h>

#include "base/errors.h"
#include "base/json.h"
#include "base/text_file.h"
#include "frontends/scenario/read/keys.h"
#include "frontends/scenario/read/overrides.h"
#include "frontends/scenario/read/sections.h"
#include "frontends/scenario/read/size_limits.h"
#include "frontends/scenario/read/type.h"

namespace shardcheck {
namespace {

// Comes first, since a newer file's keys would otherwise be reported as unknown.
void check_version(const Json& document) {
  const Json* written = find_member(document, "version");
  if (written == nullptr) return;
  const Json version = conform(*written, types::number(), "version");
  if (version.get<double>() <= kScenarioVersion) return;
  throw InputError(
      fmt::format("version {} is newer than this shardcheck, which reads version {}; upgrade it",
                  describe_json(version), kScenarioVersion));
}

Json read_document(std::string_view text, const ReadOptions& options) {
  require_within_limit("the text", static_cast<double>(text.size()), kMaxFileBytes, "bytes");
  Json document = parse_json(decode_text(text));
  if (document.is_object()) {
    for (const std::string& assignment : options.overrides) apply_override(document, assignment);
    if (options.no_faults) {
      document.erase("faults");
      document.erase("expect");
    }
  }
  check_version(document);
  return conform(document, scenario_type());
}

// A program labels its own sites; those of a job are the engine's.
std::string read_expected_site(const Node& node, bool of_program) {
  auto site = node.as<std::string>();
  if (of_program || find_site(site) != nullptr) return site;
  node.fail(fmt::format("unknown site {}; {}", in_quotes(site), suggestion(site, site_names())));
}

Expectation read_expectation(const Node& node, const Scenario& scenario) {
  const bool of_program = std::holds_alternative<Program>(scenario.work);
  Expectation expect;
  if (node["kind"]) expect.kind = node["kind"].as<FindingKind>();
  if (node["site"]) expect.site = read_expected_site(node["site"], of_program);
  if (node["step"]) expect.step = node["step"].as<int>();
  if (node["tensor"]) expect.tensor = node["tensor"].as<std::string>();
  if (node["culprits"]) expect.culprits = node["culprits"].ranks(largest_world(scenario));
  return expect;
}

void check_sections(const Node& root) {
  const std::string common = "$schema version name description source expect ";
  if (root["program"]) {
    root.allow_only(split(common + "world_size groups program", " "), "a program scenario");
    if (!root["world_size"]) throw InputError("world_size is missing; a program scenario needs it");
  } else if (root["parallel"]) {
    root.allow_only(split(common + "preset parallel model optimizer train checkpoint faults", " "),
                    "a model scenario");
  } else {
    throw InputError(
        R"(parallel is missing; a scenario needs it, as in {"parallel": {"dp": 2}}, or a program)");
  }
}

Scenario read_scenario(const Node& root, const std::string& origin) {
  check_sections(root);
  Scenario scenario;
  root["name"].read(scenario.name);
  if (scenario.name.empty()) scenario.name = std::filesystem::path(origin).stem().string();
  root["source"].read(scenario.source);
  root["description"].read(scenario.description);
  if (root["program"]) {
    scenario.work = read_program(root);
  } else {
    scenario.faults = read_faults(root["faults"], scenario.work.emplace<Job>(read_job(root)));
  }
  if (root["expect"]) scenario.expect = read_expectation(root["expect"], scenario);
  return scenario;
}

}  // namespace

int largest_world(const Scenario& scenario) {
  const auto* program = std::get_if<Program>(&scenario.work);
  return program != nullptr ? program->world_size : Extents(std::get<Job>(scenario.work)).ranks;
}

Scenario read_scenario_text(std::string_view text, const std::string& origin,
                            const ReadOptions& options) {
  try {
    const Json document = read_document(text, options);
    return read_scenario({&document, ""}, origin);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", origin, error.what()));
  }
}

Scenario read_scenario_file(const std::filesystem::path& path, const ReadOptions& options) {
  return read_scenario_text(read_input_file(path), path.string(), options);
}

}  // namespace shardcheck
