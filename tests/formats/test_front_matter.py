import pytest

from releasebuild.formats.text.front_matter import states_licence


@pytest.mark.parametrize("field", ["license: mit", "License : 'mit' # short", "license:\n- mit", "licence: [cc0-1.0]"])
def test_a_licence_is_found(field):
    assert states_licence(f"\n--- \ntags: [a]\n{field}\n---\n# Title")


@pytest.mark.parametrize("field", ["license:", "license: ''", "license: [] # later", "license: null", "# license: mit"])
def test_an_empty_field_is_no_licence(field):
    assert not states_licence(f"---\n{field}\ntags:\n- a\n---\nlicense: mit\n")
