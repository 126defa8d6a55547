"""YAML as plain data."""

from typing import Any

import yaml

from releasebuild.formats.errors import FormatError


class _Loader(yaml.SafeLoader):
    """YAML forbids a repeated key. PyYAML alone would keep the last value."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if (key.tag, key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is repeated", problem_mark=key.start_mark)
            seen.add((key.tag, key.value))
        return node


def parse_yaml(text: str, first_line: int = 1) -> Any:
    """One document, which starts on that line of its file."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        cause = f"{error.problem} at line {line}"
    except RecursionError:
        cause = "it is nested too deeply to be read"
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # such as 2024-13-01, or !!bool maybe
        cause = str(error).partition("\n")[0]
    raise FormatError(f"is not valid YAML: {cause}")
