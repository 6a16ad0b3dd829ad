// The HTML report is drawn by the Python package in reports/.
#pragma once

#include <string>

namespace shardcheck::cli {

// Both throw CannotRun, with the remedy.
void require_report_drawer();
std::string html_report(const std::string& result_json);

}  // namespace shardcheck::cli
