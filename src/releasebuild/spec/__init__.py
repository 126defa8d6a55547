"""From `release.toml` to a validated, frozen `Spec`."""
