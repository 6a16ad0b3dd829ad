#include "reports/junit.h"

#include <fmt/core.h>

namespace shardcheck::cli {
namespace {

// XML 1.0 has no way to write invalid UTF-8, most control characters, U+FFFE or U+FFFF.
std::string escaped(const std::string& text) {
  const auto valid = parse_json(minified_json(text)).get<std::string>();
  std::string xml;
  for (std::size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<unsigned char>(valid[i]);
    if (valid.compare(i, 3, "\uFFFE") == 0 || valid.compare(i, 3, "\uFFFF") == 0) {
      xml += "\uFFFD";
      i += 2;
    } else if (std::string_view("<>&\"\n\t\r").find(valid[i]) != std::string_view::npos) {
      xml += fmt::format("&#{};", byte);
    } else {
      xml += byte < ' ' ? fmt::format("\\x{:02x}", byte) : std::string(1, valid[i]);
    }
  }
  return xml;
}

std::string text_at(const Json& object, const char* key) { return object.value(key, ""); }

std::string open_case(const Json& entry) {
  std::string name = text_at(entry, text_at(entry, "name").empty() ? "file" : "name");
  if (const Json* point = find_member(entry, "parallel")) {  // of a sweep
    for (const auto& [axis, at] : point->items()) {
      name +=
          fmt::format(" {}={}", axis, at.is_string() ? at.get<std::string>() : describe_json(at));
    }
  }
  return fmt::format(R"(    <testcase name="{}" classname="{}">)", escaped(name),
                     escaped(text_at(entry, "file")));
}

// The first line is the reason in brief.
std::string account_of(const Json& result) {
  std::string text;
  for (const Json& line : result.at("surprises")) text += line.get<std::string>() + "\n";
  for (const Json& finding : result.at("findings")) {
    text += text_at(finding, "message") + "\n";
    for (const Json& row : finding.at("details")) {
      text += fmt::format("  {}: {}\n", text_at(row, "label"), text_at(row, "text"));
    }
  }
  for (const Json& line : result.at("notes")) text += line.get<std::string>() + "\n";
  return text + "reproduce: " + text_at(result, "command");
}

std::string problem(std::string_view element, const std::string& text) {
  return fmt::format(R"(<{0} message="{1}">{2}</{0}>)", element,
                     escaped(text.substr(0, text.find('\n'))), escaped(text));
}

}  // namespace

std::string junit_xml(const Json& document) {
  std::string cases;
  int failures = 0;
  int errors = 0;
  for (const Json& result : document.at("results")) {
    cases += open_case(result);
    if (text_at(result, "verdict") == "inconclusive") {
      ++errors;
      cases += problem("error", account_of(result));
    } else if (!result.at("as_expected").get<bool>()) {
      ++failures;
      cases += problem("failure", account_of(result));
    }
    cases += "</testcase>\n";
  }
  for (const Json& error : document.at("errors")) {
    ++errors;
    cases += open_case(error) + problem("error", text_at(error, "message")) + "</testcase>\n";
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="shardcheck" tests="{}" failures="{}" errors="{}">
{}  </testsuite>
</testsuites>
)",
                     document.at("results").size() + document.at("errors").size(), failures, errors,
                     cases);
}

}  // namespace shardcheck::cli
