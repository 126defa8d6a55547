"""For each rule of model-check, the first broken folder that draws it, and a sound one that it must look into."""

from support.model_folders import FAILS, SOUND, WARNS, sharded, write
from support.rule_examples import example

NEAREST_SOUND = {
    "stale-checkpoint": sharded(),
    "total-size": sharded(total_size=752),
    "untrained-adapter": SOUND["adapter"],
    "local-path": SOUND["adapter"],
    "missing-part": SOUND["multimodal"],
    "missing-code": SOUND["code in a circle"],
    "odd-layer": SOUND["an unknown model's last layer"],
    "large-tokenizer": SOUND["padded embedding"],
}


def example_of(rule, files):
    @example("model-check", rule)
    def folder(project, broken):
        write(project, files if broken else NEAREST_SOUND.get(rule, SOUND["plain"]))

    return folder


globals().update({rule: example_of(rule, files) for files, rule in reversed([*FAILS.values(), *WARNS.values()])})
