#pragma once

namespace shardcheck::cli {

// From now on large buffers are used again, since fresh pages cost more than filling them does.
// The program then stays as large as it has ever been.
void keep_freed_memory();

}  // namespace shardcheck::cli
