"""Runs. A run begins with a message, and lasts until the model has answered it.

- runs.py starts, times and ends runs. resuming.py takes them up after a restart or a grant.
- agent_loop.py is the loop inside a run: the model replies, and its calls of tools are made.
- model_step.py asks the model for one reply, and recovers when a request fails.
- run_config.py works out a run's instructions, model and limits, and toolset.py its tools.
- inbox.py has the messages that wait, and briefing.py what is sent to the model with each.
- open_requests.py has what a run waits for: approvals, answers, domains, its turn in a project.
- compaction.py shortens the model's context, usage.py counts cost, and titles.py names threads.
"""
