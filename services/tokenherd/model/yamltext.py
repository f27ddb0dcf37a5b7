"""YAML that Go's parser reads the way it was meant."""

import re

import yaml

# Go also takes y, n, 1e3 and 0o7 for booleans and numbers. PyYAML does not, so it would leave them bare.
_MAY_NOT_BE_TEXT = re.compile(r"[yYnN]$|[-+.0-9]")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = '"' if _MAY_NOT_BE_TEXT.match(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(*documents: object) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110)
