#pragma once

#include <shardcheck/shardcheck.h>

#include "core/comm/comm.h"
#include "core/comm/device.h"

namespace shardcheck::api {

struct Report {
  int step = 0;
  std::string name;
  std::int64_t offset = 0;
  std::vector<double> values;
};

struct Rank::State {
  Comm& comm;
  Device& device;
  std::function<void(Report)> on_report;
  std::vector<Group> groups{comm.world()};
  int step = 1;
  std::string site;  // the text of the last label
};

}  // namespace shardcheck::api
