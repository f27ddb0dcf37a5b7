"""Every command has kubectl's habits, and examples that can be typed."""

import shlex
import subprocess
import sys
from itertools import takewhile

import pytest
import typer

from tests.support.guides import GUIDES, blocks_of
from tests.support.herd import ROOT
from tokenherd.cli.app import SERVICES, TASKS, root_command
from tokenherd.cli.group import leaves
from tokenherd.cli.options import IMPERSONATE
from tokenherd.cli.reference import examples_of

ROOT_COMMAND = root_command()
COMMANDS = {" ".join(words): command for words, command in leaves(ROOT_COMMAND) if not command.hidden}


@pytest.fixture
def parse(monkeypatch):
    """Gives the command and the values that a command line comes to, and runs nothing."""
    seen = []
    for name, command in COMMANDS.items():
        monkeypatch.setattr(command, "callback", lambda name=name, /, **values: seen.append((name, values)))

    def parse(words):
        ROOT_COMMAND.main(words, "tokenherd", standalone_mode=False)
        return seen.pop()

    yield parse
    IMPERSONATE.clear()


def calls_in(line):
    """The arguments of each `tokenherd` in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = ["|", *lexer]
    for place, word in enumerate(words):
        if word == "tokenherd" and (
            words[place - 1] in ("|", "&&", ";", "(", "<(", "kubectl") or "=" in words[place - 1]
        ):
            yield list(
                takewhile(
                    lambda each: each not in ("|", "&&", ";", ">", ">>", "<", ")", "&"), words[place + 1 :]
                )
            )


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_parse(name, parse):
    examples = examples_of(COMMANDS[name])

    assert examples
    for example in examples:
        assert name in [parse(words)[0] for words in calls_in(example)], example


def test_a_service_loads_no_other_command():
    script = "import sys, tokenherd.cli; tokenherd.cli.root_command('watcher'); print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    loaded = {name.split(".")[2] for name in modules if name.startswith("tokenherd.cli.")}
    assert loaded == {"app", "completion", "group", "options", "services"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_spells_shared_options_as_kubectl_does(name):
    options = {flag: each for each in COMMANDS[name].params for flag in each.opts}
    short = {
        "--namespace": "-n",
        "--all-namespaces": "-A",
        "--output": "-o",
        "--selector": "-l",
        "--watch": "-w",
    }

    for long in short.keys() & options.keys():
        assert short[long] in options[long].opts
    assert ("--kubeconfig" in options) == ("--context" in options)
    assert ("--as" in options) == ("--context" in options and name not in TASKS[SERVICES])
    assert [flag for flag, each in options.items() if not (each.help or each.hidden)] == []


@pytest.mark.parametrize(
    ("line", "command", "values"),
    [
        ("rotate mtok deployer", "rotate", {"name": "mtok/deployer"}),
        ("rotate managedtokens.tokenherd.io -n ci a", "rotate", {"name": "managedtokens.tokenherd.io/a"}),
        ("rotate -n sa deployer", "rotate", {"name": "deployer", "namespace": "sa"}),
        ("revoke --yes mtok --token-id sa a", "revoke", {"name": "mtok/a", "token_id": "sa"}),
        ("rotate mtok", "rotate", {"name": "mtok"}),
        ("retire secret a --dry-run=client", "retire", {"dry_run": True}),
        ("create --dry-run a", "create", {"name": "a", "dry_run": "client"}),
        ("create a --dry-run server", "create", {"dry_run": "server"}),
        ("usage -f a b - -n ci", "usage", {"files": ["a", "b", "-"], "namespace": "ci"}),
        ("access mtok a", "access", {}),
        ("history sa builder", "history", {"owner": "sa/builder"}),
        ("check secret a", "check", {"what": ["secret/a"]}),
        (
            "-n status --context=x status mtok a",
            "status",
            {"owner": "mtok/a", "namespace": "status", "context": "x"},
        ),
    ],
)
def test_arguments_come_in_the_forms_that_kubectl_takes(line, command, values, parse):
    name, parsed = parse(line.split())

    assert name == command
    assert {key: list(parsed[key]) if key in ("what", "files") else parsed[key] for key in values} == values


@pytest.mark.parametrize(
    ("line", "said"), [("rotate ci deployer", "extra argument"), ("check -o wide", "only json, yaml")]
)
def test_other_forms_are_refused(line, said, parse):
    with pytest.raises(typer.TyperException, match=said):
        parse(line.split())


def test_a_test_runs_each_guide():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))

    assert [
        page.name for page in GUIDES.glob("*.md") if blocks_of(page) and f'"{page.name}"' not in tests
    ] == []
