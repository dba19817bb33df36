"""`make eval`: small jobs for a real model, through sandboxd's agent and through others."""
