"""The part of docs/cli.md that `--help` writes. `make docs` runs this module."""

from pathlib import Path

from typer.main import get_command

from streamrec.cli.app import app

PAGE = Path(__file__).parents[2] / "docs/cli.md"
MARK = "<!-- `make docs` writes the rest of this page from --help. -->\n"


def sections(command, name, parent, seen):
    """Each command's help, less the groups of flags that an earlier one has shown."""
    settings = command.context_settings | {"terminal_width": 100}
    context = command.context_class(command, info_name=name, parent=parent, **settings)
    blocks = []
    for block in command.get_help(context).split("\n\n"):
        title = block.partition("\n")[0]
        shared = title in ("Settings:", "Pipeline:")
        blocks.append(f"{title} as for `{seen[block]}`" if shared and block in seen else block)
        seen.setdefault(block, context.command_path)
    text = "\n\n".join(blocks)
    yield f"\n### {context.command_path}\n\n```text\n{text}\n```\n"
    for child_name, child in getattr(command, "commands", {}).items():
        yield from sections(child, child_name, context, seen)


def current_page():
    written, _, _ = PAGE.read_text(encoding="utf-8").partition(MARK)
    return written + MARK + "".join(sections(get_command(app), "streamrec", None, {}))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
