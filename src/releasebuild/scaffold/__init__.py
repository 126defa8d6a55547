"""What `init` decides: the spec for what a folder holds."""
