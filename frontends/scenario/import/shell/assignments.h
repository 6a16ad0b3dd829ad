// Assignments, and the declarations that go with them: export, local, declare and their kin.
#pragma once

#include <functional>
#include <set>

#include "frontends/scenario/import/shell/scanner.h"

namespace shardcheck::shell {

class Assignments {
 public:
  // `reached` tells whether the command in hand runs.
  Assignments(Scanner& scanner, Variables& variables, std::function<Truth()> reached)
      : scanner_(scanner), variables_(variables), reached_(std::move(reached)) {}

  void begin_command();
  // Whether `word`, the first of a command, makes it a declaration.
  bool begin_declaration(const std::string& word);
  bool is_declaring() const { return !declaration_.empty(); }
  // Takes a further word of the declaration. Returns false if the name that it declares is unknown.
  bool declare_word(const std::string& word);
  // Reads the NAME=VALUE that the scanner is at.
  void read();

  // `prefix` holds the assignments before the call, and `words` its name and arguments.
  void enter_function(const Words& words, const Variables::Saved& prefix);
  void leave_function();

 private:
  void declare(const std::string& name);
  std::string read_array();

  Scanner& scanner_;
  Variables& variables_;
  std::function<Truth()> reached_;
  std::string declaration_;  // the `export` or `local` of the command in hand
  bool declaration_converts_ = false;
  std::set<std::string> converted_;       // declared as integers, or in one case of letters
  std::vector<Variables::Saved> locals_;  // by call
};

}  // namespace shardcheck::shell
