import io
import subprocess
import sys
import time

import pytest

from streamrec.cli import output
from streamrec.cli.progress import progress_bar

AWKWARD = ["a b", "it's", "$(echo x)", "*", "a\nb", "\x1b[2J", "é\tü", "#1", "a;b"]


def test_a_table_aligns_text_left_and_numbers_right():
    rows = [("東京", 0.5, 1200), ("a", -12.0, 3), ("tiny", 1e-7, 0)]
    assert output.table_lines(["id", "score", "n"], rows) == [
        "id       score      n",
        "東京    0.5000  1,200",
        "a     -12.0000      3",
        "tiny   1.0e-07      0",
    ]


def test_ids_that_differ_look_different():
    assert [output.show_id(name) for name in ["a", "a ", "a\n", "a\u202e"]] == [
        "a",
        "'a '",
        r"'a\n'",
        r"'a\u202e'",
    ]


@pytest.mark.parametrize("write", [output.say, output.note, output.warn, output.error])
def test_a_message_is_one_line_without_escapes(write, capsys):
    write("a\x1b]0;title\x07\nb\x9b")
    assert "".join(capsys.readouterr()).endswith("a\\x1b]0;title\\x07\\nb\\x9b\n")


@pytest.mark.parametrize("word", AWKWARD)
def test_a_shell_reads_a_printed_command_back(word):
    line = output.command_line("similar", word, flags=["--by", "item"])
    assert line.isprintable()
    script = f"streamrec() {{ printf '%s\\0' \"$@\"; }}; {line}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert words.decode().split("\0") == ["similar", word, "--by", "item", ""]


def test_a_printed_command_keeps_an_id_from_being_a_flag():
    line = output.command_line("similar", "--help", flags=["--json"])
    assert line == "streamrec similar --json -- --help"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_with_the_description_as_text(monkeypatch):
    terminal = Terminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    deadline = time.monotonic() + 30
    with progress_bar() as progress:
        progress("Reading [/bold].csv", 1, 4)
        while "25%" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.02)
    assert "Reading [/bold].csv" in terminal.getvalue()
    assert "25%" in terminal.getvalue()
