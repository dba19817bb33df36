"""The script for a command with `login`: it gets what ~/.profile and ~/.bashrc set up.

Bash reads this script from its stdin, so its command line is only `bash`, and `pgrep -f` does not
find the command's own text there. The command's stdin is descriptor 3.
"""

_PRELUDE = r"""
BASH_ARGV0=bash
source() {
    if ! [[ $1 -ef ~/.bashrc ]]; then builtin source "$@"; return; fi
    local _text _stock _guard
    IFS= read -rd '' _text <~/.bashrc
    [[ -r /etc/skel/.bashrc ]] && IFS= read -rd '' _stock </etc/skel/.bashrc
    [[ ${_text:0:${#_stock}} == "$_stock" ]] && _text=${_text:${#_stock}}
    for _guard in '*) ' '*i* ]] && ' '"$PS1" ] && '; do
        [[ $_text == *"$_guard"return* ]] && _text=${_text/"$_guard"return/"$_guard":}
    done
    _read_bashrc=1
    eval "$_text"
}
.() { source "$@"; }
exec() { :; }  # A line that hands a person's terminal to another shell must not end this one.
exit() { :; }
{
    for _profile in ~/.bash_profile ~/.bash_login ~/.profile; do
        if [[ -f $_profile ]]; then builtin source "$_profile"; break; fi
    done
    [[ -f ~/.bashrc && -z $_read_bashrc ]] && source ~/.bashrc
} </dev/null >/dev/null 3<&-
unset -f exec exit
unset _profile _read_bashrc
"""
"""Bash code that reads the user's start-up files.

Installers add their lines to the end of ~/.bashrc, but Debian's begins by returning unless the
shell is interactive. So `source` and `.` are replaced by a function that reads past that point. The
part that came with the image only sets up prompts and colours, and is skipped for speed.
"""


def _quoted(text: str) -> str:
    """Quote text for bash on one line, so that errors count lines from the command's first."""
    return "$'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"


def login_script(command: str) -> bytes:
    """Return the script that reads the start-up files and then runs `command`.

    In a file that a function reads, `declare` makes local variables. So a command gets bash's own
    `source` back, unless it seems to name a start-up file.
    """
    names_a_start_up_file = "bashrc" in command or "profile" in command
    restore = "" if names_a_start_up_file else "unset -f source .; "
    return f"eval {_quoted(_PRELUDE)}; {restore}eval {_quoted(command)} <&3 3<&-\n".encode()
