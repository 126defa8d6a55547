import random
import subprocess

import pytest

from releasebuild import Patterns
from support.seed import SEED


@pytest.mark.slow
@pytest.mark.needs("git")
def test_agrees_with_git(tmp_path):
    rng = random.Random(SEED)
    names = [f"{folder}{file}" for folder in ("", "a/", "b/", "a/b/", "a/a/b/") for file in ("x", "x.y", "ab", "[x]")]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    segments = ["a", "b", "x", "*", "**", "*.y", "a*", "?", "[ab]", "[!a]", "[^x]*", r"\[x\]"]

    def pattern():
        body = "/".join(rng.choices(segments, k=rng.randint(1, 3)))
        return rng.choice(["", "", "!"]) + rng.choice(["", "", "/"]) + body + rng.choice(["", "", "/"])

    for _ in range(150):
        patterns = [pattern() for _ in range(rng.randint(1, 4))]
        command = ["git", "ls-files", "--others", *(f"--exclude={text}" for text in patterns)]
        kept = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
        matcher = Patterns(patterns)
        assert sorted(name for name in names if not matcher.matches(name)) == sorted(kept), patterns


@pytest.mark.needs("git")
@pytest.mark.parametrize(
    ("pattern", "here", "in_git"),
    [
        ("#x", {"#x"}, set()),
        ("x ", {"x "}, {"x"}),
        ("./x", {"x"}, set()),
        ("[[:digit:]]", set(), {"1"}),
        ("a**/b", {"ax/b"}, {"ax/b", "ab", "a/c/b"}),
    ],
)
def test_differs_from_git_as_the_manual_says(tmp_path, pattern, here, in_git):
    names = ["#x", "x", "x ", "1", "ab", "ax/b", "a/c/b"]
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / ".gitignore").write_text(f"{pattern}\n")
    ignored = subprocess.run(["git", "check-ignore", *names], cwd=tmp_path, capture_output=True, text=True).stdout
    assert set(filter(Patterns([pattern]).matches, names)) == here
    assert set(ignored.splitlines()) == in_git


@pytest.mark.parametrize(("ignore_case", "matches"), [(True, True), (False, False)])
def test_case(ignore_case, matches):
    assert Patterns(["README*"], ignore_case=ignore_case).matches("docs/ReadMe.md") is matches
