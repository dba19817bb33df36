"""What people have decided about sandboxes' connections, and what they are being asked.

policies.py     Reads, saves and watches the policy directory.
grants.py       The hosts that people have allowed or denied, for a sandbox or a workspace.
permissions.py  Combines a sandbox's policy and grants to say what it may reach.
questions.py    The hosts that wait for a person's answer.

Nothing here acts on open connections. Whoever changes a policy or a grant calls `Gate.review`.
"""
