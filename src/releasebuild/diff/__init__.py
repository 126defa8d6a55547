"""What changed between two releases, for `releasebuild diff`."""
