"""Steps that sign a release."""

import releasebuild as rb

from .model import ModelSign
from .ssh import Sign


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [Sign, ModelSign]
