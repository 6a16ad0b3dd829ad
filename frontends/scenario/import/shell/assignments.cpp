#include "frontends/scenario/import/shell/assignments.h"

#include "base/json.h"
#include "frontends/scenario/import/shell/builtins.h"
#include "frontends/scenario/import/shell/unknown.h"

namespace shardcheck::shell {

void Assignments::begin_command() {
  declaration_.clear();
  declaration_converts_ = false;
}

bool Assignments::begin_declaration(const std::string& word) {
  if (contains({"export", "local", "declare", "typeset", "readonly"}, word)) declaration_ = word;
  return is_declaring();
}

bool Assignments::declare_word(const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  if (!word.starts_with('-')) declare(word);
  variables_.forget(name != word ? Words{name} : Words{}, reached_());
  declaration_converts_ |= word.starts_with('-') && word.find_first_of("ilu") != std::string::npos;
  if (word == "-x") declaration_ = "export";
  if (word == "-g") declaration_ = "readonly";
  return first_unknown(name).empty();
}

void Assignments::declare(const std::string& name) {
  if (declaration_ == "export") variables_.mark_exported(name);
  if (declaration_converts_) converted_.insert(name);
  const bool is_local = !declaration_.empty() && !contains({"export", "readonly"}, declaration_);
  if (is_local && !locals_.empty() && !reached_().is_false()) variables_.save(name, locals_.back());
}

void Assignments::read() {
  const std::string name(scanner_.assigned_name());
  scanner_.take(name);
  const bool appends = scanner_.take("+");
  scanner_.take("=");
  const bool is_array = scanner_.take("(");
  std::string value = is_array ? read_array() : scanner_.word();
  if (appends && variables_.find(name) != nullptr) {
    value.insert(0, scanner_.value_of(name) + (is_array ? " " : ""));
  }
  if (is_array) variables_.mark_array(name);
  declare(name);
  const bool is_converted = converted_.contains(name) && (appends || !parse_number<int>(value));
  if (is_converted || (is_array && variables_.find("IFS") != nullptr))
    value = made_from(value, changed_cause(name));
  if (!reached_().doubt.empty()) scanner_.value_of(name);  // which counts the copy that is kept
  // As a part of a pipeline, or in the background, it is made in a subshell.
  scanner_.skip_blanks();
  const std::string_view next = scanner_.rest().substr(0, 2);
  if ((next.starts_with('|') || next.starts_with('&')) && next != "||" && next != "&&") return;
  variables_.assign(name, std::move(value), reached_());
}

std::string Assignments::read_array() {
  const int opened_on = scanner_.line();
  Words items;
  for (scanner_.skip_blank_lines(); !scanner_.take(")"); scanner_.skip_blank_lines()) {
    const std::size_t left = scanner_.rest().size();
    items.push_back(scanner_.word());
    if (scanner_.rest().size() == left) scanner_.fail("this array is never closed", opened_on);
  }
  return join(items, " ");
}

void Assignments::enter_function(const Words& words, const Variables::Saved& prefix) {
  locals_.emplace_back();
  for (const auto& [name, value] : prefix) variables_.save(name, locals_.back());
  variables_.restore(prefix);
  const Words names = argument_names();
  for (std::size_t i = 0; i < names.size(); ++i) {
    variables_.save(names[i], locals_.back());
    const Words rest(words.begin() + 1, words.end());
    variables_.assign(names[i], i == 0 ? join(rest, " ") : i < words.size() ? words[i] : "");
  }
}

void Assignments::leave_function() {
  variables_.restore(locals_.back());
  locals_.pop_back();
}

}  // namespace shardcheck::shell
