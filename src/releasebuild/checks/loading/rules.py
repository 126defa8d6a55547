"""The findings of `load-check` and `inference-check`. The child process tags each with its rule's name."""

import fnmatch
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.loaders.protocol import Result


class Answers(NamedTuple):
    """What these rules get."""

    results: Sequence[Result]
    allow_weights: Sequence[str]


class _LoaderRule(rb.Rule):
    gate = "load-check"
    may_be_allowed = False
    """Whether `allow_weights` applies."""

    def check(self, release: Answers) -> Iterator[rb.Finding]:
        allowed = release.allow_weights if self.may_be_allowed else ()
        for result in (result for result in release.results if result.name == self.name):
            weights = [name for name in result.weights if not any(fnmatch.fnmatchcase(name, p) for p in allowed)]
            if weights or not result.weights:
                message = f"{result.message}: {listing(weights)}" if weights else result.message
                yield rb.Finding(message, result.folder, hint=result.hint)


class LoadError(_LoaderRule):
    """The library raises an error, or a split has no rows. Every user would get the same error."""

    name = "load-error"


class MissingWeights(_LoaderRule):
    """The files lack a weight. The loader would start it at random, and only log a warning."""

    name = "missing-weights"
    hint = "if its users never need them, list them in allow_weights"
    may_be_allowed = True


class UnexpectedWeights(_LoaderRule):
    """The files hold a weight that the model does not use. Often its name or the config is wrong."""

    name = "unexpected-weights"
    hint = "if they are not needed, drop them, or list them in allow_weights"
    may_be_allowed = True


class MismatchedWeights(_LoaderRule):
    """A weight has another shape than the config asks for."""

    name = "mismatched-weights"
    hint = "release the config that these weights were trained with"


class MissingVocabulary(_LoaderRule):
    """The tokenizer loads with only its special tokens, so it cannot encode any text."""

    name = "missing-vocabulary"
    hint = "add its vocabulary, such as tokenizer.json, to the release"


class _InferenceRule(_LoaderRule):
    gate = "inference-check"
    since = "0.3"


class DifferentTokens(_InferenceRule):
    """The tokenizer or the chat template gives other ids than the reference's.

    The model would then read other input than it was trained on.
    """

    name = "different-tokens"
    hint = "release the tokenizer and the chat template that the model was trained with"


class DifferentLogits(_InferenceRule):
    """The outputs differ by more than the tolerance, or are not finite. The message names the settings that differ."""

    name = "different-logits"


class NeverStops(_InferenceRule):
    """A chat model writes the token that ends its turn, and generation goes on.

    Users would get the answer, and then made-up turns up to their limit of tokens.
    """

    name = "never-stops"
    severity = "warning"
