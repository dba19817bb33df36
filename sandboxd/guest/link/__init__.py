"""The guest's end of its link to the daemon."""
