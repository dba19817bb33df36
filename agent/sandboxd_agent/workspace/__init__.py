"""What a workspace keeps beside its threads: agents, connections, knowledge, outputs, projects."""
