import shlex

import pytest

from streamreg.cli import main
from streamreg.cli.flags import given_settings, split_expressions
from streamreg.cli.parser import build_parser
from streamreg.settings import Settings

COMMANDS = "describe fit predict evaluate show update merge export stream run report"


@pytest.mark.parametrize("command", COMMANDS.split())
def test_help_has_examples_that_the_command_accepts(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    lines = capsys.readouterr().out.splitlines()
    examples = [line.partition(" < ")[0] for line in lines if line.startswith("  streamreg ")]
    assert examples
    for example in examples:
        options = build_parser().parse_args(shlex.split(example)[1:])
        assert options.command.__name__ == command
        if command == "fit":
            Settings.parse(given_settings(options))


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("a, b,", ["a", "b"]),
        ("a\nb", ["a", "b"]),
        ("round(age, -1),g", ["round(age, -1)", "g"]),
        ("g, coalesce(nullif(a, ')'), 'x, y')", ["g", "coalesce(nullif(a, ')'), 'x, y')"]),
        ('"price (usd, net)","a,b"', ["price (usd, net)", "a,b"]),
        ('round("a,b", 1)', ['round("a,b", 1)']),
        ("owner's age,driver's age", ["owner's age", "driver's age"]),
    ],
)
def test_a_comma_in_parentheses_does_not_end_an_expression(text, entries):
    assert split_expressions([text]) == entries
