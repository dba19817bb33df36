"""What an operator configures: the daemon's settings and the sandbox templates.

settings.py    the daemon's settings
templates.py   reads the templates
files.py       lists directories, and the files in one that count as templates or policies
shipped.py     finds the policies and image recipes that come with sandboxd
"""
