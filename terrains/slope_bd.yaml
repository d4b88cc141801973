like: slope_fd
backward: true
