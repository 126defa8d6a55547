"""The page that `releasebuild report` writes, for the person who must approve a release."""
