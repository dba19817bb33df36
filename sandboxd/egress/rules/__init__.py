"""What a policy says about a connection. These are pure functions, which do no I/O.

names.py        Parses host names: the `Target` of a connection, and the `Pattern` of a rule.
policy.py       `Policy`, and `decide`, which gives the verdict on a connection.
policy_file.py  Parses a policy or a bundle from TOML.
"""
