"""The work of the steps that read tables. It is imported only when they run."""
