"""The scripts that make a shell complete `sandboxd` commands. click does the completing itself."""

import os
from pathlib import Path

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {
    "bash": (BashComplete, ".bash_completions/sandboxd.sh", "source '{path}'"),
    "zsh": (ZshComplete, ".zfunc/_sandboxd", "fpath+=~/.zfunc; autoload -Uz compinit; compinit"),
    "fish": (FishComplete, ".config/fish/completions/sandboxd.fish", None),
}
"""For each shell: what makes its script, where that goes under the home directory, and the line in
`.bashrc` or `.zshrc` that loads it. fish finds its script without one."""


def set_up(command: click.Command, install: bool) -> None:
    """Install the script for the shell that $SHELL names, or print it if `install` is false."""
    shell = os.path.basename(os.environ.get("SHELL", ""))
    if shell not in _SHELLS:
        raise click.ClickException("Set SHELL to bash, zsh or fish, whichever you use.")
    completer, file, loading_line = _SHELLS[shell]
    script = completer(command, {}, "sandboxd", "_SANDBOXD_COMPLETE").source()
    if not install:
        print(script)
        return
    path = Path.home() / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script)
    if loading_line:
        line, startup_file = loading_line.format(path=path), Path.home() / f".{shell}rc"
        with startup_file.open("a") as appended:
            if line not in startup_file.read_text(errors="replace"):
                appended.write(f"\n{line}\n")
    print(f"Installed {path}. Completion works from the next start of {shell}.")
