"""For each rule of model-check, the first broken folder that draws it, and a sound one that it must look into."""

from support import model_behaviour
from support.model_folders import FAILS, SOUND, WARNS, sharded, write
from support.rule_examples import example

NEAREST_SOUND = {
    "stale-checkpoint": sharded(),
    "total-size": sharded(total_size=752),
    "untrained-adapter": SOUND["adapter"],
    "local-path": SOUND["adapter"],
    "missing-part": model_behaviour.SOUND["an image processor"],
    "missing-code": SOUND["code in a circle"],
    "odd-layer": SOUND["an unknown model's last layer"],
    "large-tokenizer": SOUND["padded embedding"],
    **dict.fromkeys(
        ["invalid-chat-template", "failing-chat-template", "no-generation-prompt", "turn-does-not-stop"],
        model_behaviour.SOUND["chat"],
    ),
    **dict.fromkeys(
        [
            "same-as-base",
            "lost-tensors",
            "changed-chat-template",
            "changed-positions",
            "eos-out-of-range",
            "unknown-token",
        ],
        model_behaviour.SOUND["tuned"],
    ),
    **dict.fromkeys(
        ["damaged-gguf", "no-pre-tokenizer", "gguf-without-template"], model_behaviour.SOUND["GGUF for chat"]
    ),
    "adapter-names": SOUND["adapter"],
    "equal-checkpoints": model_behaviour.SOUND["a series"],
    "missing-processor": model_behaviour.SOUND["an image processor"],
    "not-quantised": model_behaviour.SOUND["scales"],
    "tied-but-different": model_behaviour.SOUND["tied, and stored twice"],
}


def example_of(rule, files):
    @example("model-check", rule)
    def folder(project, broken):
        write(project, files if broken else NEAREST_SOUND.get(rule, SOUND["plain"]))

    return folder


BROKEN = [each for table in (FAILS, WARNS, model_behaviour.FAILS, model_behaviour.WARNS) for each in table.values()]
globals().update({rule: example_of(rule, files) for files, rule in reversed(BROKEN)})
