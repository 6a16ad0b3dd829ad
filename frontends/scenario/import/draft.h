// A scenario being written from a config. It keeps track of the settings that were used.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "frontends/scenario/import/importer.h"
#include "frontends/scenario/import/settings.h"
#include "frontends/scenario/read/node.h"
#include "frontends/scenario/read/type.h"

namespace shardcheck::importing {

// In all methods, `keys` are the spellings of one setting, separated by spaces, and `target` is a
// key of the scenario. Where --set gives the target, that value stands for the setting.
class Draft {
 public:
  Draft(Settings settings, const ImportOptions& options, ImportNotes& notes);

  int world_size() const { return options_.world_size; }
  const Settings& settings() const { return settings_; }
  bool is_auto(std::string_view keys) const;
  bool is_given(std::string_view target) const { return given(target) != nullptr; }

  // Null if the setting is absent or "auto". One that a script leaves open is an error.
  Json read(std::string_view keys, const Type& type, std::string_view target = "");
  template <class T>
  T read_or(std::string_view keys, const Type& type, const T& fallback,
            std::string_view target = "") {
    const Json value = read(keys, type, target);
    return value.is_null() ? fallback : Node(&value, "").as<T>();
  }
  int degree(std::string_view keys, std::string_view target = "", int fallback = 1);
  std::string word(std::string_view keys, std::string_view fallback);
  bool flag(std::string_view keys, bool fallback = false);
  // Whether a command-line flag that takes no value is there.
  bool has_switch(std::string_view keys, std::string_view target = "");

  // For what has a safe default: a setting left open is null too, and gets a note.
  Json read_if_known(std::string_view keys, const Type& type, std::string_view target = "");
  double number(std::string_view keys, double fallback, std::string_view target = "");
  std::optional<int> count(std::string_view keys, std::string_view target = "");

  // A null `value` writes nothing.
  void put(std::string_view target, Json value);
  // Copies a setting, or else `fallback`.
  void copy(std::string_view keys, std::string_view target, const Type& type, Json fallback = {});

  void assume(std::string note) { notes_.assumed.push_back(std::move(note)); }
  void cannot_model(std::string note) { notes_.unmodelled.push_back(std::move(note)); }
  // Says so if any of these settings is on.
  void cannot_model_any(std::string_view keys, std::string_view what);

  // The scenario, with --set applied. Completes the notes.
  Json finish(const std::string& file_name);

 private:
  Settings::value_type* use(std::string_view keys);
  const Json* given(std::string_view target) const;

  Settings settings_;
  const ImportOptions& options_;
  ImportNotes& notes_;
  Json given_ = Json::object();  // by --set
  Json scenario_;
  Words left_auto_;
};

}  // namespace shardcheck::importing
