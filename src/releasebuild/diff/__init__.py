"""What changed between two releases or two models, for `releasebuild diff`."""
