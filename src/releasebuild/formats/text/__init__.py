"""Text that people type or read."""
