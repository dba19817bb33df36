"""Making, waking, sleeping and deleting sandboxes."""
