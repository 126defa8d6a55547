"""The seed of every random test. `make soak` runs them with others."""

import os

SEED = int(os.environ.get("RELEASEBUILD_TEST_SEED", 0))
