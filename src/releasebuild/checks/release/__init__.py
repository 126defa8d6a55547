"""What `release-check` looks for: in the set of files, and inside each one."""
