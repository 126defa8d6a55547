"""Whether a chat template works, and whether generation stops where the template ends a turn."""

import re
from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.checks.model.release import ModelFolder, ModelRelease, ModelRule
from releasebuild.conventions.model_config import as_list
from releasebuild.conventions.model_files import GENERATION_CONFIG


class InvalidChatTemplate(ModelRule):
    """A chat template is not valid Jinja, so every chat fails."""

    name = "invalid-chat-template"
    since = "0.3"
    hint = "correct the template, and try it with tokenizer.apply_chat_template"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        return (rb.Finding(trial.syntax_error, file) for file, trial in release.trials if trial.syntax_error)


class FailingChatTemplate(ModelRule):
    """The chat template fails on a plain chat, leaves out a message, or writes a byte order mark."""

    name = "failing-chat-template"
    severity = "warning"
    since = "0.3"
    hint = "try it with tokenizer.apply_chat_template"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        return (rb.Finding(trial.failure, file) for file, trial in release.trials if trial.failure)


class NoGenerationPrompt(ModelRule):
    """The chat template ignores `add_generation_prompt`.

    Without the start of the assistant's turn, the model may go on with the user's text. If that start is always
    there, training data ends with an empty turn.
    """

    name = "no-generation-prompt"
    severity = "warning"
    since = "0.3"
    hint = "write the start of the assistant's turn at the end, inside {% if add_generation_prompt %}"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        message = "the chat template gives the same text with and without add_generation_prompt"
        return (rb.Finding(message, file) for file, trial in release.trials if trial.ignores_generation_prompt)


class TurnDoesNotStop(ModelRule):
    """The token that ends a turn in the chat template is not an `eos_token_id`, so the model keeps writing.

    A base model that only carries a template for later tuning can ignore this finding.
    """

    name = "turn-does-not-stop"
    severity = "warning"
    since = "0.3"

    def check_folder(self, folder: ModelFolder) -> Iterator[rb.Finding]:
        if not folder.trials or not (vocabulary := folder.vocabulary):
            return
        # An adapter generates with the settings of its base.
        if folder.generates_text or not folder.base:
            stops, where = folder.stop_ids, folder.generation_file
        else:
            stops, where = folder.base.stop_ids, "the base model"
        file, trial = folder.trials[0]
        texts = folder.table(GENERATION_CONFIG).get("stop_strings")
        if not (folder.generates_text or stops) or any(str(t) in trial.turn_ending for t in as_list(texts) or [texts]):
            return
        if vocabulary.turn_ending and not any(number in stops for _, number in vocabulary.turn_ending):
            (token, number), stated = vocabulary.turn_ending[0], stops or "not a number"
            message = f"the chat template ends a turn with {token}, but the eos_token_id of {where} is {stated}"
            yield rb.Finding(message, file, hint=f"set eos_token_id to {[*stops, number]} in {GENERATION_CONFIG}")
        elif (
            not vocabulary.turn_ending
            and vocabulary.is_whole
            and (end := re.match(r"\s*(<\|\w+\|>)", trial.turn_ending))
        ):
            message = f"the chat template ends a turn with {end[1]}, which is not a token, so it cannot be an eos_token"
            yield rb.Finding(message, file, hint="the template may be another model's")
