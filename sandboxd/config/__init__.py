"""What an operator configures: the daemon's settings and the sandbox templates.

settings.py    the daemon's settings
templates.py   reads the templates
files.py       says which files count as a template or a policy
shipped.py     finds the policies and image recipes that come with sandboxd
"""
