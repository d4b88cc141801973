like: stairs_fd
backward: true
