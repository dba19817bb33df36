"""Watches the sandbox's use of CPU, memory and disk, and enforces the disk limit."""
