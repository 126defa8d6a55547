"""The steps for files of any kind."""
