"""The README's picture: real commands on a sandbox, as a terminal showed them."""

import io
import os
import sys
from pathlib import Path

import typer
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from tokenherd.demo.scenario import EXAMPLE, install
from tokenherd.demo.shell import Shell, StepFailed
from tokenherd.demo.terminal import on_terminal
from tokenherd.sandbox import Sandbox, ensure_tools

COLUMNS = 116

# rich's own template loads a font from the web, which an image in a README may not do.
_TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{
  font-family: Menlo, Consolas, "DejaVu Sans Mono", monospace; font-size: {char_height}px;
}}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def draw(path: Path) -> None:
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    with Sandbox(ensure_tools()) as sandbox:
        shell = Shell(sandbox)
        programs = (Path(sys.executable).parent, sandbox.tools.bin, os.defpath)
        environment = shell.environment | {"PATH": os.pathsep.join(map(str, programs))}

        def show(line: str, status: int = 0) -> None:
            code, shown = on_terminal(["sh", "-c", line], environment, COLUMNS, sandbox.folder)
            if code != status:
                raise StepFailed(f"{line} exited with {code}: {shown}")
            console.print(Text.assemble(("$ ", "dim"), (line, "bold cyan")))
            console.print(Text.from_ansi(shown.rstrip()), end="\n\n")

        def token_id() -> str:
            return shell.kubectl("get", "mtok/deployer", "-o=jsonpath={.status.tokenID}", show=False)

        install(shell)
        with shell.running("watcher", "reconciler"):
            shell.write("deployer.yaml", EXAMPLE)
            show("kubectl apply -f deployer.yaml")
            first = shell.wait_for("a token", token_id)
            show("tokenherd kubeconfig deployer > old.kubeconfig")
            show("kubectl delete serviceaccount deployer")
            shell.wait_for("a new token", lambda: token_id() not in ("", first))
            show("tokenherd check old.kubeconfig", status=1)
            show("tokenherd history deployer")
    svg = console.export_svg(title="", theme=MONOKAI, code_format=_TEMPLATE, unique_id="t")
    path.write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    typer.run(draw)
