#include "reports/junit.h"

#include <fmt/core.h>

#include "base/json.h"

namespace shardcheck::cli {
namespace {

// XML 1.0 has no way to write invalid UTF-8, most control characters, U+FFFE or U+FFFF.
std::string escaped(const std::string& text) {
  const std::string valid = *parse_json(format_json(Json(text))).get_if<std::string>();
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

std::string text_at(const Value& object, std::string_view key) {
  const Value* value = object.find(key);
  const std::string* text = value != nullptr ? value->get_if<std::string>() : nullptr;
  return text != nullptr ? *text : "";
}

Value::List list_at(const Value& object, std::string_view key) {
  const Value* value = object.find(key);
  return value != nullptr ? *value->get_if<Value::List>() : Value::List{};
}

std::string open_case(const Value& entry) {
  std::string name =
      text_at(entry, "name").empty() ? text_at(entry, "file") : text_at(entry, "name");
  if (const Value* point = entry.find("parallel")) {  // of a sweep
    for (const Member& axis : *point->get_if<Value::Object>()) {
      const std::string* word = axis.value.get_if<std::string>();
      name += fmt::format(" {}={}", axis.key, word != nullptr ? *word : axis.value.describe());
    }
  }
  return fmt::format(R"(    <testcase name="{}" classname="{}">)", escaped(name),
                     escaped(text_at(entry, "file")));
}

// The first line is the reason in brief.
std::string account_of(const Value& result) {
  std::string text;
  for (const Value& line : list_at(result, "surprises")) text += *line.get_if<std::string>() + "\n";
  for (const Value& finding : list_at(result, "findings")) {
    text += text_at(finding, "message") + "\n";
    for (const Value& row : list_at(finding, "details")) {
      text += fmt::format("  {}: {}\n", text_at(row, "label"), text_at(row, "text"));
    }
  }
  for (const Value& line : list_at(result, "notes")) text += *line.get_if<std::string>() + "\n";
  return text + "reproduce: " + text_at(result, "command");
}

std::string problem(std::string_view element, const std::string& text) {
  return fmt::format(R"(<{0} message="{1}">{2}</{0}>)", element,
                     escaped(text.substr(0, text.find('\n'))), escaped(text));
}

}  // namespace

std::string junit_xml(const Value& document) {
  std::string cases;
  int tests = 0;
  int failures = 0;
  int errors = 0;
  for (const Value& result : list_at(document, "results")) {
    ++tests;
    cases += open_case(result);
    if (text_at(result, "verdict") == "inconclusive") {
      ++errors;
      cases += problem("error", account_of(result));
    } else if (!*result.find("as_expected")->get_if<bool>()) {
      ++failures;
      cases += problem("failure", account_of(result));
    }
    cases += "</testcase>\n";
  }
  for (const Value& error : list_at(document, "errors")) {
    ++tests;
    ++errors;
    cases += open_case(error) + problem("error", text_at(error, "message")) + "</testcase>\n";
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="shardcheck" tests="{}" failures="{}" errors="{}">
{}  </testsuite>
</testsuites>
)",
                     tests, failures, errors, cases);
}

}  // namespace shardcheck::cli
